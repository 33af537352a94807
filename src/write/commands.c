/*
 * INSERT, UPDATE and DELETE, with their conflict handlers and collision handling.
 *
 * Each command is an attempt that is repeated for as long as it finds a row which then changes
 * under it. An attempt that is to be repeated has written nothing.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datum.h"

#include "write/binding.h"
#include "write/commands.h"
#include "write/conflict.h"
#include "write/executor.h"
#include "write/insert_buffer.h"
#include "write/merge.h"
#include "write/row_access.h"

typedef struct Write
{
	const SaWriteRequest *request;
	SaAccess access;
	SaCell *old_cells;
	SaCell *new_cells;
	const char *stray_old_column;
	SaWriteResult result;
} Write;

static const SaConflictHandler *
conflict_handler(const Write *write, SaConflictType type)
{
	const List *handlers = write->request->settings->conflict_handlers[type];

	return write->request->resolve_conflicts && handlers != NIL ? linitial(handlers) : NULL;
}

static bool
handles_collisions(const Write *write, const SaKey *key)
{
	return write->request->resolve_conflicts && write->request->settings->handle_collisions &&
		   key != NULL && key->kind != SA_KEY_ALL_VALUES;
}

static SaComparison
comparison_with(const Write *write, const SaFoundRow *found)
{
	return (SaComparison){
		write->access.target, write->request->settings, found,
		write->old_cells,	  write->new_cells,			write->request->resolve_conflicts};
}

static void
fail(Write *write, int sqlstate, const char *message, const char *detail, const char *hint)
{
	write->result.error = sa_error_make(sqlstate, message, detail, hint);
	write->result.error->schema_name = pstrdup(write->access.target->owner_name);
	write->result.error->table_name = pstrdup(write->access.target->name);
}

/* The first counts: a change is counted once. */
static void
count_as(Write *write, SaOutcome outcome)
{
	if (write->result.outcome < SA_COUNT_COLLISION)
		write->result.outcome = outcome;
}

static void
require_whole_row(const Write *write, const SaCell *cells)
{
	const SaTarget *target = write->access.target;

	for (int position = 0; position < target->descriptor->natts; position++)
	{
		if (cells[position].state == SA_UNSENT)
			ereport(ERROR, errcode(ERRCODE_SA_VALUE_NOT_SENT),
					errmsg("the value of column \"%s\" of table %s was not sent",
						   NameStr(sa_attribute(target, position)->attname), target->sql_name),
					errdetail("The source leaves out an out-of-line value that an UPDATE does not "
							  "change, and a row cannot be inserted without it."),
					errhint("Supply it with set_value, or set REPLICA IDENTITY FULL on the source "
							"table."));
	}
}

/* As the server words it, so that a handler sees one error however the duplicate was noticed. */
static void
fail_as_duplicate(Write *write, const SaFoundRow *found)
{
	const SaKey *key = found->key;

	fail(write, ERRCODE_UNIQUE_VIOLATION,
		 psprintf("duplicate key value violates unique constraint \"%s\"", key->index_name),
		 psprintf("Key %s already exists.",
				  sa_describe_key(write->access.target, key, found->key_cells)),
		 NULL);
	write->result.error->constraint_name = pstrdup(key->index_name);
	if (write->request->wants_duplicate)
		write->result.duplicate = sa_found_row_to_jsonb(write->access.target, found);
}

/* A trigger might change the key or veto the row, and a partition's index has another name. */
static bool
can_foresee_duplicate(const Write *write)
{
	const SaTarget *target = write->access.target;

	return write->request->look_first && !write->access.uses_sql && !target->fires_triggers &&
		   target->kind == RELKIND_RELATION && write->request->settings->key_columns == NIL &&
		   (target->privileges & ACL_SELECT) != 0;
}

static bool
attempt_insert(Write *write, SaCell *cells)
{
	const SaWriteRequest *request = write->request;
	const SaConflictHandler *handler = conflict_handler(write, SA_INSERT_EXISTS);
	bool resolves = handler || (request->resolve_conflicts && request->settings->handle_collisions);
	const SaKey *key = resolves || can_foresee_duplicate(write)
						   ? sa_choose_key(write->access.target, request->settings, cells)
						   : NULL;
	SaFoundRow *found = key ? sa_find_row(&write->access, key, cells, resolves) : NULL;

	if (found == NULL)
	{
		sa_insert_row(&write->access, cells, request->may_buffer && key == NULL);
		return true;
	}
	if (!resolves)
	{
		sa_parse_new_row(write->access.target, cells);
		fail_as_duplicate(write, found);
		return true;
	}
	if (handler)
	{
		SaComparison comparison = comparison_with(write, found);

		cells = sa_resolve_insert(&comparison, handler);
	}
	if (cells && !sa_update_row(&write->access, found, cells))
		return false;
	count_as(write, handler ? SA_COUNT_CONFLICT : SA_COUNT_COLLISION);
	return true;
}

static void
insert_whole_row(Write *write, SaCell *cells)
{
	require_whole_row(write, cells);
	while (!attempt_insert(write, cells))
		CHECK_FOR_INTERRUPTS();
}

static const SaKey *
key_of_old_row(const Write *write)
{
	const SaTarget *target = write->access.target;
	const SaKey *chosen = sa_choose_key(target, write->request->settings, write->old_cells);

	if (chosen)
		return chosen;
	if (write->stray_old_column)
		sa_raise_missing_column(target, write->stray_old_column);

	SaKey *key = sa_key_of_all_values(target, write->old_cells);

	key->maybe_null =
		sa_columns_maybe_null(target, write->request->change->shape, write->old_cells);
	key->is_partial = write->request->change->shape->has_identity && key->maybe_null != NIL;
	if (key->count == 0 && target->live_column_count > 0)
		ereport(
			ERROR, errcode(ERRCODE_SA_VALUE_NOT_SENT),
			errmsg("the change has no old values to find a row of table %s by", target->sql_name),
			errhint("Keep the columns of the source's replica identity in the mapping and in "
					"old_values."));
	return key;
}

static void
fail_as_missing(Write *write, const SaKey *key)
{
	SaTarget *target = write->access.target;

	fail(write, ERRCODE_SA_ROW_MISSING,
		 psprintf("%s found no row of table %s with %s",
				  sa_command_name(write->request->change->command), target->sql_name,
				  sa_describe_key(target, key, write->old_cells)),
		 NULL, "Restore the row, or decide with a handler or a rule what a missing row means.");
}

static void
fail_as_different(Write *write, const SaKey *key, int position)
{
	SaTarget *target = write->access.target;

	fail(write, ERRCODE_SA_ROW_DIFFERS,
		 psprintf("row %s of table %s differs from the old values in column \"%s\"",
				  sa_describe_key(target, key, write->old_cells), target->sql_name,
				  NameStr(sa_attribute(target, position)->attname)),
		 NULL, "Mend the row, or resolve such conflicts with set_dml_conflict_handler.");
}

/* The new row with its whole key, if that differs from the old key; else NULL. */
static SaCell *
row_with_changed_key(const Write *write, const SaKey *key, const SaCell *cells)
{
	SaTarget *target = write->access.target;
	SaCell *row = sa_copy_row(target, cells);
	bool has_changed = false;

	for (int i = 0; i < key->count; i++)
	{
		int position = key->positions[i];

		if (!SA_IS_KNOWN(row[position].state))
			row[position] = write->old_cells[position];
		sa_parse_cell(target, row, position);
		has_changed |=
			!sa_key_cells_equal(target, key, i, &row[position], &write->old_cells[position]);
	}
	return has_changed ? row : NULL;
}

static void
fetch_unsent_values(const Write *write, const SaKey *key, SaCell *cells)
{
	SaTarget *target = write->access.target;
	List *columns = NIL;
	List *key_columns = NIL;

	for (int position = 0; position < target->descriptor->natts; position++)
	{
		char *name = NameStr(sa_attribute(target, position)->attname);

		if (cells[position].state == SA_UNSENT)
			columns = lappend(columns, name);
		else if (sa_key_has_column(key, position))
			key_columns = lappend(key_columns, name);
	}
	if (columns == NIL || write->request->fetch == NULL)
		return;

	List *texts = write->request->fetch(key_columns, columns);

	for (int i = 0; i < list_length(texts); i++)
		sa_set_cell_text(target, cells, sa_target_column(target, list_nth(columns, i)),
						 list_nth(texts, i));
}

static void
take_unsent_values(const Write *write, SaCell *cells, const SaFoundRow *old_row)
{
	const SaTarget *target = write->access.target;

	for (int position = 0; position < target->descriptor->natts; position++)
	{
		if (cells[position].state != SA_UNSENT)
			continue;
		sa_target_require(target, ACL_SELECT, position);
		cells[position] = old_row->cells[position];
		if (cells[position].state == SA_PRESENT && sa_attribute(target, position)->attlen == -1)
			cells[position].datum = PointerGetDatum(PG_DETOAST_DATUM(cells[position].datum));
	}
}

/* An UPDATE of the key, where the old row is missing or the new key is taken. */
static bool
attempt_key_collision(Write *write, const SaKey *key, const SaFoundRow *old_row, SaCell *cells)
{
	if (old_row)
		take_unsent_values(write, cells, old_row);
	else
		fetch_unsent_values(write, key, cells);
	require_whole_row(write, cells);
	if (old_row && !sa_delete_row(&write->access, old_row))
		return false;

	count_as(write, SA_COUNT_COLLISION);
	for (;;)
	{
		const SaFoundRow *new_row = sa_find_row(&write->access, key, cells, true);

		if (new_row == NULL)
			sa_insert_row(&write->access, cells, false);
		if (new_row == NULL || sa_update_row(&write->access, new_row, cells))
			return true;
	}
}

/*
 * Rules and error handlers may leave out what the default write reports as missing. Whoever calls
 * execute_lcr gets that error as a statement would miss the row, unless a setting acts on it.
 */
static void
require_sure_miss(const Write *write, bool is_resolved)
{
	if (is_resolved || write->request->is_default_write)
		sa_require_all_rows_visible(write->access.target);
}

static void
update_missing_row(Write *write, const SaKey *key)
{
	const SaConflictHandler *handler = conflict_handler(write, SA_UPDATE_MISSING);

	require_sure_miss(write, handler || handles_collisions(write, key));
	if (handler)
	{
		count_as(write, SA_COUNT_CONFLICT);
		if (handler->method == SA_OVERWRITE)
		{
			for (int i = 0; i < key->count; i++)
			{
				if (write->new_cells[key->positions[i]].state == SA_ABSENT)
					write->new_cells[key->positions[i]] = write->old_cells[key->positions[i]];
			}
			insert_whole_row(write, write->new_cells);
		}
	}
	else if (handles_collisions(write, key))
	{
		SaCell *moved = row_with_changed_key(write, key, write->new_cells);

		count_as(write, SA_COUNT_COLLISION);
		if (moved)
			attempt_key_collision(write, key, NULL, moved);
	}
	else
		fail_as_missing(write, key);
}

/* Without conflict resolution the old values are still compared, but a difference is an error. */
static SaResolved
compare_with_old_values(Write *write, const SaFoundRow *found)
{
	SaCommand command = write->request->change->command;
	SaComparison comparison = comparison_with(write, found);

	if (!sa_compares_old_values(comparison.settings, command))
		return (SaResolved){.unresolved = -1, .cells = write->new_cells};

	SaResolved resolved =
		command == SA_UPDATE ? sa_resolve_update(&comparison) : sa_resolve_delete(&comparison);

	if (resolved.unresolved >= 0)
		fail_as_different(write, found->key, resolved.unresolved);
	return resolved;
}

static bool
attempt_update(Write *write, const SaKey *key)
{
	const SaFoundRow *found = sa_find_row(&write->access, key, write->old_cells, true);

	if (found == NULL)
	{
		if (!sa_is_really_missing(&write->access, key, write->old_cells))
			return false;
		update_missing_row(write, key);
		return true;
	}

	SaResolved resolved = compare_with_old_values(write, found);

	if (resolved.unresolved >= 0)
		return true;
	write->result.outcome = resolved.differed ? SA_COUNT_CONFLICT : (SaOutcome) SA_UPDATE;
	if (resolved.cells == NULL)
		return true;

	SaCell *moved =
		handles_collisions(write, key) ? row_with_changed_key(write, key, resolved.cells) : NULL;

	if (moved && sa_find_row(&write->access, key, moved, true))
		return attempt_key_collision(write, key, found, moved);
	return sa_update_row(&write->access, found, resolved.cells);
}

static void
delete_missing_row(Write *write, const SaKey *key)
{
	bool has_handler = conflict_handler(write, SA_DELETE_MISSING) != NULL;

	require_sure_miss(write, has_handler || handles_collisions(write, key));
	if (has_handler || handles_collisions(write, key))
		count_as(write, has_handler ? SA_COUNT_CONFLICT : SA_COUNT_COLLISION);
	else
		fail_as_missing(write, key);
}

static bool
attempt_delete(Write *write, const SaKey *key)
{
	const SaFoundRow *found = sa_find_row(&write->access, key, write->old_cells, true);

	if (found == NULL)
	{
		if (!sa_is_really_missing(&write->access, key, write->old_cells))
			return false;
		delete_missing_row(write, key);
		return true;
	}

	SaResolved resolved = compare_with_old_values(write, found);

	write->result.outcome = resolved.differed ? SA_COUNT_CONFLICT : (SaOutcome) SA_DELETE;
	return resolved.unresolved >= 0 || resolved.keep_row || sa_delete_row(&write->access, found);
}

/* Before the search, so that what is refused does not depend on whether the row exists. */
static void
require_privileges(const Write *write)
{
	const SaTarget *target = write->access.target;

	if (write->new_cells == NULL)
		sa_target_require(target, ACL_DELETE, SA_WHOLE_TABLE);
	for (int position = 0; write->new_cells && position < target->descriptor->natts; position++)
	{
		if (SA_IS_KNOWN(write->new_cells[position].state))
			sa_target_require(target, write->old_cells ? ACL_UPDATE : ACL_INSERT, position);
	}
}

/* A change from before the source had stamps is written like any other. */
static bool
is_ranked_by_stamp(const Write *write)
{
	const char *column = write->access.target->stamp_column;

	return column && write->request->resolve_conflicts &&
		   sa_shape_find_column(write->request->change->shape, column) >= 0;
}

static void
merge_row(Write *write)
{
	sa_buffer_flush();

	SaMerged merged = sa_merge(&write->access, write->old_cells, write->new_cells);

	write->result.loss = merged.loss;
	if (!merged.has_won)
		count_as(write, SA_COUNT_DISCARD);
	else if (merged.met_conflict || merged.loss)
		count_as(write, SA_COUNT_CONFLICT);
}

static void
write_row(Write *write, const SaBinding *binding)
{
	const SaChange *change = write->request->change;
	const char *stray_new_column = NULL;

	if (change->command != SA_DELETE)
		write->new_cells =
			sa_bind_values(binding, change->shape, change->new_values, &stray_new_column);
	if (change->command != SA_INSERT)
		write->old_cells =
			sa_bind_values(binding, change->shape, change->old_values, &write->stray_old_column);
	if (!write->request->is_default_write)
		require_privileges(write);
	if (stray_new_column)
		sa_raise_missing_column(binding->target, stray_new_column);
	if (is_ranked_by_stamp(write))
	{
		merge_row(write);
		return;
	}
	if (change->command == SA_INSERT)
	{
		insert_whole_row(write, write->new_cells);
		return;
	}

	const SaKey *key = key_of_old_row(write);

	while (
		!(change->command == SA_UPDATE ? attempt_update(write, key) : attempt_delete(write, key)))
		CHECK_FOR_INTERRUPTS();
}

SaWriteResult
sa_write_row(const SaWriteRequest *request, const SaBinding *binding)
{
	SaTarget *target = binding->target;
	Write write = {
		.request = request,
		.access = {target, target->needs_sql || !request->settings->apply->direct_write,
				   .is_copy = request->change->transaction->kind == SA_TABLE_COPY},
		.result = {.outcome = (SaOutcome) request->change->command, .writer = target->writer},
	};

	write_row(&write, binding);
	write.result.is_left_out =
		write.result.outcome == SA_COUNT_DISCARD ||
		(write.result.outcome >= SA_COUNT_COLLISION && !write.access.has_written);
	return write.result;
}
