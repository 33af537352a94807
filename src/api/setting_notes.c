/*
 * Describing a table's settings. Everything here reads what the worker has resolved, and leaves out
 * a setting that a more specific one hides.
 */
#include "postgres.h"

#include "access/relation.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "api/setting_notes.h"
#include "change/column_name.h"
#include "write/binding.h"
#include "write/merge.h"

static const SaCommand conflict_commands[SA_CONFLICT_TYPE_COUNT] = {
	[SA_INSERT_EXISTS] = SA_INSERT,	 [SA_UPDATE_EXISTS] = SA_UPDATE,
	[SA_UPDATE_MISSING] = SA_UPDATE, [SA_UPDATE_DIFFERS] = SA_UPDATE,
	[SA_DELETE_MISSING] = SA_DELETE, [SA_DELETE_DIFFERS] = SA_DELETE,
};

static List *
rule_notes(const SaTableSettings *table)
{
	List *errors = NIL;
	List *notes = NIL;
	ListCell *cell;

	foreach(cell, table->rules)
	{
		const SaRule *rule = lfirst(cell);

		if (sa_name_position(errors, rule->error_number) >= 0)
			continue;
		errors = lappend(errors, unconstify(char *, rule->error_number));
		notes = lappend(notes, psprintf("rule %s for %s", sa_rule_method_name(rule->method),
										rule->error_number));
	}
	return notes;
}

static char *
conflict_note(SaConflictType type, const SaConflictHandler *handler)
{
	StringInfoData note;

	initStringInfo(&note);
	appendStringInfo(&note, "conflict handler %s", sa_resolution_name(handler->method));
	if (handler->resolution_column)
		appendStringInfo(&note, " of %s", quote_identifier(handler->resolution_column));
	appendStringInfo(&note, " for %s", sa_conflict_type_name(type));
	for (int i = 0; i < list_length(handler->columns); i++)
		appendStringInfo(&note, "%s%s", i == 0 ? " in " : ", ",
						 quote_identifier(list_nth(handler->columns, i)));
	return note.data;
}

static List *
conflict_notes(const SaTableSettings *table, SaCommand command)
{
	List *notes = NIL;
	ListCell *cell;

	for (SaConflictType type = SA_INSERT_EXISTS; type < SA_CONFLICT_TYPE_COUNT; type++)
	{
		if (conflict_commands[type] != command)
			continue;
		foreach(cell, table->conflict_handlers[type])
		{
			const SaConflictHandler *handler = lfirst(cell);

			notes = lappend(notes, conflict_note(type, handler));
			/* Only update_differs has groups of columns, and one with no list takes all the rest.
			 */
			if (type != SA_UPDATE_DIFFERS || handler->columns == NIL)
				break;
		}
	}
	return notes;
}

static List *
compared_columns(const SaTableSettings *table, SaCommand command)
{
	List *decided = NIL;
	List *compared = NIL;
	ListCell *cell;

	foreach(cell, table->compared_columns[command])
	{
		const SaComparedColumn *column = lfirst(cell);
		char *name = unconstify(char *, column->name);

		if (column->compare && sa_name_position(decided, name) < 0)
			compared = lappend(compared, name);
		if (name[0] == '\0')
			break;
		decided = lappend(decided, name);
	}
	return compared;
}

static List *
batch_notes(const SaTableSettings *table)
{
	const SaLogTable *changes = table->change_table;
	const SaRoutine *batch = table->batch_handler;
	const SaRoutine *precommit = table->apply->precommit_handler;
	List *notes = NIL;

	if (changes)
		notes = lappend(notes, psprintf("change table %s",
										quote_qualified_identifier(changes->owner, changes->name)));
	if (batch)
		notes =
			lappend(notes, psprintf("batch handler %s%s",
									quote_qualified_identifier(batch->owner, batch->name),
									table->skips_write ? " in place of the default write" : ""));
	if (precommit)
		notes =
			lappend(notes, psprintf("precommit handler %s",
									quote_qualified_identifier(precommit->owner, precommit->name)));
	return notes;
}

List *
sa_setting_notes(const SaTableSettings *table, SaCommand command)
{
	const SaLogTable *exceptions = table->exceptions_table;
	List *notes = conflict_notes(table, command);
	List *compared = compared_columns(table, command);
	ListCell *cell;

	foreach(cell, compared)
	{
		const char *name = lfirst(cell);

		notes = lappend(
			notes, psprintf("compare_old_values of %s", name[0] ? quote_identifier(name) : "*"));
	}
	if (table->handle_collisions && command != SA_TRUNCATE)
		notes = lappend(notes, "handle_collisions");
	notes = list_concat(notes, rule_notes(table));
	if (exceptions)
		notes = lappend(notes,
						psprintf("exceptions table %s",
								 quote_qualified_identifier(exceptions->owner, exceptions->name)));
	return list_concat(notes, batch_notes(table));
}

bool
sa_needs_old_values(const SaTableSettings *table, SaCommand command)
{
	return compared_columns(table, command) != NIL ||
		   (command == SA_UPDATE && table->conflict_handlers[SA_UPDATE_DIFFERS] != NIL) ||
		   (command == SA_DELETE && table->conflict_handlers[SA_DELETE_DIFFERS] != NIL);
}

/* The target is not from the cache, which would keep a writer's lock on every table explained. */
List *
sa_key_for_identity(const SaTableSettings *table, const List *identity)
{
	Oid id = sa_find_table(NameStr(table->table.owner), NameStr(table->table.name));
	Relation relation = relation_open(id, AccessShareLock);
	SaTarget target = {.id = {.relation = id, .invoker = GetUserId()},
					   .memory = CurrentMemoryContext};
	List *columns = NIL;
	const ListCell *cell;

	sa_target_describe(&target, relation);
	relation_close(relation, AccessShareLock);

	bool is_ranked = target.stamp_column && sa_name_position(identity, target.stamp_column) >= 0;

	if (table->key_columns != NIL && !is_ranked)
		return table->key_columns;

	SaCell *cells = sa_empty_row(&target);

	foreach(cell, identity)
	{
		int position = sa_target_find_column(&target, lfirst(cell));

		if (position >= 0)
			cells[position].state = SA_PRESENT;
	}

	const SaKey *key = is_ranked ? sa_stamped_key(&target) : sa_choose_key(&target, table, cells);

	if (key == NULL)
		key = sa_key_of_all_values(&target, cells);
	for (int i = 0; i < key->count; i++)
		columns = lappend(columns, NameStr(sa_attribute(&target, key->positions[i])->attname));
	return columns;
}
