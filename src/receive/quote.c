/*
 * Names in statements for the source.
 */
#include "postgres.h"

#include "receive/connection.h"

char *
sa_source_name(const char *name)
{
	StringInfoData quoted;

	initStringInfo(&quoted);
	appendStringInfoChar(&quoted, '"');
	for (const char *c = name; *c; c++)
	{
		if (*c == '"')
			appendStringInfoChar(&quoted, '"');
		appendStringInfoChar(&quoted, *c);
	}
	appendStringInfoChar(&quoted, '"');
	return quoted.data;
}

char *
sa_source_qualified_name(const char *schema, const char *name)
{
	return psprintf("%s.%s", sa_source_name(schema), sa_source_name(name));
}

char *
sa_source_name_list(const List *names)
{
	StringInfoData list;
	const ListCell *cell;

	initStringInfo(&list);
	foreach(cell, names)
		appendStringInfo(&list, "%s%s", list.len > 0 ? ", " : "", sa_source_name(lfirst(cell)));
	return list.data;
}
