/*
 * Reading a parcel as a feed. Values point into the parcel, which stays as it is while it is
 * claimed.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "parallel/packing.h"
#include "parallel/parcel_format.h"

/* Shapes carry caches, so they are kept. But the source describes a table anew after each DDL. */
#define MAX_KEPT_SHAPES 20000

typedef struct KeptShape
{
	uint64 serial; /* the leader's */
	SaShape *shape;
} KeptShape;

struct SaUnpacker
{
	SaChangeSource source;
	SaFeed feed;
	MemoryContext shape_memory;
	HTAB *shapes;
	const SaParcel *parcel;
	int transaction_offset;
	SaPackedTransaction transaction;
	int offset;
	int marked_offset;
	int peeked_offset;
};

static void
get(SaUnpacker *unpacker, void *bytes, int length)
{
	Assert(unpacker->offset + length <= unpacker->parcel->length);
	memcpy(bytes, unpacker->parcel->data + unpacker->offset, length);
	unpacker->offset += length;
}

static SaValue
get_text(SaUnpacker *unpacker)
{
	SaValue value = {.state = SA_PRESENT};

	get(unpacker, &value.length, sizeof(value.length));
	value.text = unpacker->parcel->data + unpacker->offset;
	unpacker->offset += value.length + 1;
	return value;
}

/* In the current memory context. */
static SaShape *
get_table(SaUnpacker *unpacker)
{
	const char *owner = pstrdup(get_text(unpacker).text);
	const char *name = pstrdup(get_text(unpacker).text);
	int column_count;

	get(unpacker, &column_count, sizeof(column_count));

	SaShape *shape = sa_shape_make(owner, name, column_count);

	shape->source_owner = owner;
	shape->source_name = name;
	shape->column_count = column_count;
	shape->in_identity = palloc(column_count * sizeof(bool));
	get(unpacker, &shape->has_identity, sizeof(bool));
	for (int i = 0; i < column_count; i++)
	{
		shape->columns[i] = pstrdup(get_text(unpacker).text);
		get(unpacker, &shape->in_identity[i], sizeof(bool));
	}
	return shape;
}

static SaShape *
get_shape(SaUnpacker *unpacker, const SaPackedChange *packed)
{
	const KeptShape *kept = hash_search(unpacker->shapes, &packed->shape_serial, HASH_FIND, NULL);

	if (kept)
	{
		if (packed->has_table)
			(void) get_table(unpacker);
		return kept->shape;
	}
	if (!packed->has_table)
		elog(ERROR, "a parcel has a change of a table that it does not describe");

	MemoryContext outer = MemoryContextSwitchTo(
		AllocSetContextCreate(unpacker->shape_memory, "source table", ALLOCSET_SMALL_SIZES));
	SaShape *shape = get_table(unpacker);
	KeptShape *entry = hash_search(unpacker->shapes, &packed->shape_serial, HASH_ENTER, NULL);

	MemoryContextSwitchTo(outer);
	return entry->shape = shape;
}

static SaValue *
get_values(SaUnpacker *unpacker, const SaShape *shape)
{
	SaValue *values = palloc(shape->column_count * sizeof(SaValue));

	for (int i = 0; i < shape->column_count; i++)
	{
		uint8 state;

		get(unpacker, &state, sizeof(state));
		values[i] = state == SA_PRESENT ? get_text(unpacker) : (SaValue){.state = state};
	}
	return values;
}

static bool
next_change(SaChangeSource *source, SaChange *change)
{
	SaUnpacker *unpacker = (SaUnpacker *) source;
	SaPackedChange packed;

	if (unpacker->offset == unpacker->transaction.end_offset)
		return false;
	get(unpacker, &packed, sizeof(packed));
	*change = (SaChange){.command = packed.command,
						 .shape = get_shape(unpacker, &packed),
						 .transaction = &source->transaction,
						 .scn = packed.scn};
	if (packed.has_tag)
	{
		SaValue tag = get_text(unpacker);

		change->tag = cstring_to_text_with_len(tag.text, tag.length);
	}
	if (packed.has_origin)
		change->origin = get_text(unpacker).text;
	if (packed.has_old_values)
		change->old_values = get_values(unpacker, change->shape);
	if (packed.has_new_values)
		change->new_values = get_values(unpacker, change->shape);
	return true;
}

static void
mark_change(SaChangeSource *source)
{
	SaUnpacker *unpacker = (SaUnpacker *) source;

	unpacker->marked_offset = unpacker->offset;
}

static void
rewind_changes(SaChangeSource *source, SaRewindPoint point)
{
	SaUnpacker *unpacker = (SaUnpacker *) source;

	unpacker->offset = point == SA_TO_MARK
						   ? unpacker->marked_offset
						   : unpacker->transaction_offset + (int) sizeof(SaPackedTransaction);
}

static bool
is_whole(SaFeed *feed)
{
	return true;
}

static void
do_nothing(SaFeed *feed)
{
}

static SaUnpacker *
unpacker_of(SaFeed *feed)
{
	return (SaUnpacker *) ((char *) feed - offsetof(SaUnpacker, feed));
}

static XLogRecPtr
finish(SaFeed *feed)
{
	SaUnpacker *unpacker = unpacker_of(feed);

	unpacker->transaction_offset = unpacker->transaction.end_offset;
	return unpacker->transaction.end_scn;
}

static List *
peek(SaFeed *feed, int limit)
{
	SaUnpacker *unpacker = unpacker_of(feed);

	if (unpacker->offset < unpacker->peeked_offset)
		return NIL;

	SaUnpacker ahead = *unpacker;
	List *changes = NIL;

	while (list_length(changes) < limit && ahead.offset < ahead.parcel->length)
	{
		SaChange change;

		if (next_change(&ahead.source, &change))
			changes = lappend(changes, memcpy(palloc(sizeof(change)), &change, sizeof(change)));
		else
			get(&ahead, &ahead.transaction, sizeof(ahead.transaction));
	}
	unpacker->peeked_offset = ahead.offset;
	return changes;
}

SaUnpacker *
sa_unpacker_create(void)
{
	SaUnpacker *unpacker = palloc(sizeof(SaUnpacker));

	*unpacker = (SaUnpacker){
		.source = {next_change, mark_change, rewind_changes},
		.feed = {is_whole, do_nothing, finish, do_nothing, do_nothing, peek},
		.shape_memory = AllocSetContextCreate(CurrentMemoryContext, "shapes", ALLOCSET_SMALL_SIZES),
	};
	return unpacker;
}

SaFeed *
sa_unpacker_feed(SaUnpacker *unpacker)
{
	return &unpacker->feed;
}

void
sa_unpacker_open(SaUnpacker *unpacker, const SaParcel *parcel)
{
	if (unpacker->shapes == NULL || hash_get_num_entries(unpacker->shapes) > MAX_KEPT_SHAPES)
	{
		HASHCTL control = {.keysize = sizeof(uint64),
						   .entrysize = sizeof(KeptShape),
						   .hcxt = unpacker->shape_memory};

		MemoryContextReset(unpacker->shape_memory);
		unpacker->shapes =
			hash_create("shapes", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}
	unpacker->parcel = parcel;
	unpacker->transaction_offset = unpacker->peeked_offset = 0;
}

SaChangeSource *
sa_unpacker_transaction(SaUnpacker *unpacker)
{
	SaPackedTransaction *packed = &unpacker->transaction;

	if (unpacker->transaction_offset == unpacker->parcel->length)
		return NULL;
	unpacker->offset = unpacker->transaction_offset;
	get(unpacker, packed, sizeof(*packed));
	unpacker->source.transaction = (SaTransaction){.kind = SA_LIVE_TRANSACTION,
												   .id = packed->id,
												   .commit_scn = packed->commit_scn,
												   .commit_time = packed->commit_time};
	return &unpacker->source;
}
