/*
 * Shapes, and describing a change.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "utils/builtins.h"

#include "change/change.h"

const char *
sa_command_name(SaCommand command)
{
	static const char *const names[] = {"INSERT", "UPDATE", "DELETE", "TRUNCATE", "DDL"};

	return names[command];
}

SaShape *
sa_shape_make(const char *owner, const char *name, int column_capacity)
{
	static uint64 last_serial;
	SaShape *shape = palloc0(sizeof(SaShape));

	shape->serial = ++last_serial;
	shape->owner = owner;
	shape->name = name;
	shape->columns = palloc(column_capacity * sizeof(char *));
	shape->memory = CurrentMemoryContext;
	return shape;
}

int
sa_shape_find_column(const SaShape *shape, const char *column)
{
	for (int i = 0; i < shape->column_count; i++)
	{
		if (strcmp(shape->columns[i], column) == 0)
			return i;
	}
	return -1;
}

char *
sa_shape_table_name(const SaShape *shape)
{
	return quote_qualified_identifier(shape->owner, shape->name);
}

char *
sa_describe_change(const SaChange *change)
{
	const SaTransaction *transaction = change->transaction;
	StringInfoData line;

	initStringInfo(&line);
	appendStringInfoString(&line, sa_command_name(change->command));
	if (change->shape->name[0] != '\0')
		appendStringInfo(&line, " on table %s", sa_shape_table_name(change->shape));
	if (transaction->apply_name)
		appendStringInfo(&line, " by apply \"%s\"", transaction->apply_name);
	if (transaction->id != 0)
		appendStringInfo(&line,
						 ", message " INT64_FORMAT " of source transaction " INT64_FORMAT
						 " with commit SCN %X/%X",
						 change->message_number, transaction->id,
						 LSN_FORMAT_ARGS(transaction->commit_scn));
	return line.data;
}
