/*
 * Walking down a B-tree.
 */
#include "postgres.h"

#include "utils/rel.h"

#include "common/compat.h"
#include "write/btree_pages.h"

BTScanInsert
sa_btree_key(Relation index, Datum *values, bool *nulls)
{
	BTScanInsert key =
		_bt_mkscankey(index, index_form_tuple(RelationGetDescr(index), values, nulls));

	key->scantid = NULL;
	return key;
}

/* The last item that does not sort after the key, or InvalidOffsetNumber. */
static OffsetNumber
last_item_up_to(Relation index, Page page, BTScanInsert key)
{
	if (P_IGNORE(BTPageGetOpaque(page)))
		return InvalidOffsetNumber;

	OffsetNumber found = InvalidOffsetNumber;
	int low = P_FIRSTDATAKEY(BTPageGetOpaque(page));
	int high = PageGetMaxOffsetNumber(page);

	while (low <= high)
	{
		OffsetNumber middle = (OffsetNumber) ((low + high) / 2);

		if (_bt_compare(index, key, page, middle) < 0)
			high = middle - 1;
		else
		{
			found = middle;
			low = middle + 1;
		}
	}
	return found;
}

static IndexTuple
item_at(Page page, OffsetNumber offset)
{
	return (IndexTuple) PageGetItem(page, PageGetItemId(page, offset));
}

BlockNumber
sa_btree_leaf(Relation index, Relation table, BTScanInsert key)
{
	Buffer buffer = sa_read_btree_root(index, table);

	if (!BufferIsValid(buffer))
		return InvalidBlockNumber;

	BlockNumber block = BufferGetBlockNumber(buffer);

	for (Page page = BufferGetPage(buffer); !P_ISLEAF(BTPageGetOpaque(page));
		 page = BufferGetPage(buffer))
	{
		OffsetNumber offset = last_item_up_to(index, page, key);

		block = offset == InvalidOffsetNumber ? InvalidBlockNumber
											  : BTreeTupleGetDownLink(item_at(page, offset));
		if (block == InvalidBlockNumber || BTPageGetOpaque(page)->btpo_level == 1)
			break;
		buffer = _bt_relandgetbuf(index, buffer, block, BT_READ);
	}
	_bt_relbuf(index, buffer);
	return block;
}

BlockNumber
sa_btree_table_page(Relation index, BlockNumber leaf, BTScanInsert key)
{
	Buffer buffer = _bt_getbuf(index, leaf, BT_READ);
	Page page = BufferGetPage(buffer);
	OffsetNumber offset = last_item_up_to(index, page, key);
	BlockNumber block = InvalidBlockNumber;

	/* A leaf that was the root may have split since, but it has stayed a leaf. */
	Assert(P_ISLEAF(BTPageGetOpaque(page)));
	if (offset != InvalidOffsetNumber && _bt_compare(index, key, page, offset) == 0)
		block = ItemPointerGetBlockNumber(BTreeTupleGetMaxHeapTID(item_at(page, offset)));
	_bt_relbuf(index, buffer);
	return block;
}
