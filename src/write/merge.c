/*
 * Ranking a change against the row or the tombstone under its key.
 *
 * As in write.c, an attempt is repeated if the row that it found changes under it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "write/binding.h"
#include "write/merge.h"
#include "write/stamp.h"
#include "write/tombstone.h"

typedef struct Merge
{
	SaAccess *access;
	SaTarget *target;
	const SaKey *key;
	int stamp_position;
	SaCell *old_cells;
	SaCell *sent_cells; /* the new row as it came */
	SaCell *new_cells;	/* with what the source left out taken from the old row */
	SaMerged result;
} Merge;

static bool is_merging = false;

static char *
stamp_of(const Merge *merge, SaCell *cells)
{
	if (cells == NULL || cells[merge->stamp_position].state != SA_PRESENT)
		return NULL;
	sa_parse_cell(merge->target, cells, merge->stamp_position);
	return TextDatumGetCString(cells[merge->stamp_position].datum);
}

static SaTombstone
tombstone_of(const Merge *merge, const SaCell *cells)
{
	return sa_tombstone_for(merge->target->id.relation, merge->target->descriptor, merge->key,
							cells);
}

/* A row that row security hides must not pass for a missing one. */
static SaFoundRow *
find_row(const Merge *merge, SaCell *cells)
{
	for (;;)
	{
		SaFoundRow *found = sa_find_row(merge->access, merge->key, cells, true);

		if (found)
			return found;
		sa_require_all_rows_visible(merge->target);
		if (sa_is_really_missing(merge->access, merge->key, cells))
			return NULL;
		CHECK_FOR_INTERRUPTS();
	}
}

pg_noreturn static void
raise_not_sent(const Merge *merge, int position)
{
	ereport(ERROR, errcode(ERRCODE_SA_VALUE_NOT_SENT),
			errmsg("a value of column \"%s\" of table %s was not sent",
				   NameStr(sa_attribute(merge->target, position)->attname),
				   merge->target->sql_name),
			errdetail("Under add_auto_cdr a change needs its key, its stamps and its whole row."),
			errhint("Set REPLICA IDENTITY FULL on the source table, and publish these columns."));
}

static void
require_value(const Merge *merge, SaCell *cells, int position)
{
	if (cells[position].state != SA_PRESENT)
		raise_not_sent(merge, position);
	sa_parse_cell(merge->target, cells, position);
}

static void
require_key(const Merge *merge, SaCell *cells)
{
	for (int i = 0; i < merge->key->count; i++)
		require_value(merge, cells, merge->key->positions[i]);
}

static SaCell *
whole_new_row(const Merge *merge)
{
	for (int position = 0; position < merge->target->descriptor->natts; position++)
	{
		if (merge->new_cells[position].state == SA_UNSENT)
			raise_not_sent(merge, position);
	}
	return merge->new_cells;
}

/* `winner` is "version" or "delete". */
static void
lose(Merge *merge, SaCell *cells, const char *winner, const char *winning_stamp)
{
	merge->result.loss = sa_error_make(
		ERRCODE_SA_ROW_DIFFERS,
		psprintf("a later %s of row %s of table %s outranks the change", winner,
				 sa_describe_key(merge->target, merge->key, cells), merge->target->sql_name),
		psprintf("The stamp here is \"%s\", and that of the change \"%s\".", winning_stamp,
				 stamp_of(merge, cells)),
		NULL);
}

static bool
holds_new_row(const Merge *merge, const SaFoundRow *found)
{
	for (int position = 0; position < merge->target->descriptor->natts; position++)
	{
		if (!SA_IS_KNOWN(merge->new_cells[position].state))
			continue;
		sa_target_require(merge->target, ACL_SELECT, position);
		sa_parse_cell(merge->target, merge->new_cells, position);
		if (!sa_cells_identical(merge->target, position, &merge->new_cells[position],
								&found->cells[position]))
			return false;
	}
	return true;
}

/* Whether the row is the very version that the source changed. */
static bool
is_old_version(const Merge *merge, const SaFoundRow *found)
{
	return sa_compare_stamps(stamp_of(merge, found->cells), stamp_of(merge, merge->old_cells)) == 0;
}

/* Equal stamps on different values mean a repair, or a write that bypassed the trigger. */
static bool
attempt_overwrite(Merge *merge, const SaFoundRow *found)
{
	const char *found_stamp = stamp_of(merge, found->cells);
	int order = sa_compare_stamps(stamp_of(merge, merge->new_cells), found_stamp);
	bool is_next_version = is_old_version(merge, found);

	if (order < 0)
	{
		lose(merge, merge->new_cells, "version", found_stamp);
		return true;
	}
	if ((order > 0 || !holds_new_row(merge, found)) &&
		!sa_update_row(merge->access, found,
					   is_next_version ? merge->sent_cells : whole_new_row(merge)))
		return false;
	merge->result.met_conflict |= !is_next_version;
	merge->result.has_won = true;
	return true;
}

/* Follows the write of a row under a key that had none. A delete may have got there first. */
static void
claim_new_key(Merge *merge, SaTombstone tombstone)
{
	const char *buried = sa_tombstone_claim(tombstone);

	if (sa_compare_stamps(stamp_of(merge, merge->new_cells), buried) > 0)
	{
		merge->result.has_won = true;
		return;
	}

	const SaFoundRow *own_row = find_row(merge, merge->new_cells);

	/* Nobody else can see that row, so it cannot have changed. */
	if (own_row)
		(void) sa_delete_row(merge->access, own_row);
	lose(merge, merge->new_cells, "delete", buried);
}

static bool
attempt_new_version(Merge *merge)
{
	const SaFoundRow *found = find_row(merge, merge->new_cells);

	if (found)
		return attempt_overwrite(merge, found);

	SaTombstone tombstone = tombstone_of(merge, merge->new_cells);
	const char *buried = sa_tombstone_read(tombstone);

	if (sa_compare_stamps(stamp_of(merge, merge->new_cells), buried) <= 0)
	{
		lose(merge, merge->new_cells, "delete", buried);
		return true;
	}
	sa_insert_row(merge->access, whole_new_row(merge), false);
	merge->result.met_conflict |= merge->old_cells != NULL;
	claim_new_key(merge, tombstone);
	return true;
}

static bool
attempt_delete(Merge *merge)
{
	SaTombstone tombstone = tombstone_of(merge, merge->old_cells);
	const char *stamp = stamp_of(merge, merge->old_cells);
	const SaFoundRow *found = find_row(merge, merge->old_cells);

	if (found == NULL)
	{
		sa_tombstone_bury(tombstone, stamp);
		found = find_row(merge, merge->old_cells);
	}
	if (found && sa_compare_stamps(stamp, stamp_of(merge, found->cells)) < 0)
	{
		lose(merge, merge->old_cells, "version", stamp_of(merge, found->cells));
		return true;
	}
	merge->result.met_conflict |= found == NULL || !is_old_version(merge, found);
	if (found && !sa_delete_row(merge->access, found))
		return false;
	if (found)
		sa_tombstone_bury(tombstone, stamp);
	merge->result.has_won = true;
	return true;
}

/*
 * Where nothing stands in its way, a row moves to its new key by an UPDATE, and so keeps the
 * columns that only the destination has. Returns false, having done nothing, otherwise.
 */
static bool
move_row(Merge *merge)
{
	SaTombstone new_tombstone = tombstone_of(merge, merge->new_cells);
	const char *buried = sa_tombstone_read(new_tombstone);

	if (sa_compare_stamps(stamp_of(merge, merge->new_cells), buried) <= 0 ||
		find_row(merge, merge->new_cells))
		return false;

	const SaFoundRow *found = find_row(merge, merge->old_cells);

	if (found == NULL || !is_old_version(merge, found) ||
		!sa_update_row(merge->access, found, merge->sent_cells))
		return false;
	sa_tombstone_bury(tombstone_of(merge, merge->old_cells), stamp_of(merge, merge->old_cells));
	merge->result.has_won = true;
	claim_new_key(merge, new_tombstone);
	return true;
}

static bool
changes_key(const Merge *merge)
{
	for (int i = 0; i < merge->key->count; i++)
	{
		int position = merge->key->positions[i];

		if (!sa_cells_equal(merge->target, position, &merge->old_cells[position],
							&merge->new_cells[position]))
			return true;
	}
	return false;
}

static void
complete_new_row(Merge *merge)
{
	merge->new_cells = sa_copy_row(merge->target, merge->sent_cells);
	for (int position = 0; merge->old_cells && position < merge->target->descriptor->natts;
		 position++)
	{
		SaCell *cell = &merge->new_cells[position];
		bool is_left_out = cell->state == SA_UNSENT ||
						   (cell->state == SA_ABSENT && sa_key_has_column(merge->key, position));

		if (is_left_out && SA_IS_KNOWN(merge->old_cells[position].state))
			*cell = merge->old_cells[position];
	}
	require_key(merge, merge->new_cells);
	require_value(merge, merge->new_cells, merge->stamp_position);
}

static void
merge_change(Merge *merge)
{
	if (merge->old_cells)
		require_key(merge, merge->old_cells);
	if (merge->sent_cells)
		complete_new_row(merge);
	if (merge->old_cells && (merge->new_cells == NULL || changes_key(merge)))
	{
		require_value(merge, merge->old_cells, merge->stamp_position);
		if (merge->new_cells && move_row(merge))
			return;
		while (!attempt_delete(merge))
			CHECK_FOR_INTERRUPTS();
	}
	while (merge->new_cells && !attempt_new_version(merge))
		CHECK_FOR_INTERRUPTS();
}

const SaKey *
sa_stamped_key(const SaTarget *target)
{
	return target->unique_keys ? llast(target->unique_keys) : NULL;
}

SaMerged
sa_merge(SaAccess *access, SaCell *old_cells, SaCell *new_cells)
{
	SaTarget *target = access->target;
	bool was_merging = is_merging;

	if (sa_stamped_key(target) == NULL)
		sa_raise_stamp_without_key(target->name);

	Merge merge = {
		.access = access,
		.target = target,
		.key = sa_stamped_key(target),
		.stamp_position = sa_stamp_position(target->descriptor, target->stamp_column, target->name),
		.old_cells = old_cells,
		.sent_cells = new_cells,
	};

	sa_target_require(target, ACL_SELECT, merge.stamp_position);
	is_merging = true;
	PG_TRY();
	{
		merge_change(&merge);
	}
	PG_FINALLY();
	{
		is_merging = was_merging;
	}
	PG_END_TRY();
	return merge.result;
}

bool
sa_is_merging(void)
{
	return is_merging;
}
