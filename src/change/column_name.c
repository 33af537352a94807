/*
 * Matching the column names that users give.
 */
#include "postgres.h"

#include "parser/scansup.h"
#include "utils/varlena.h"

#include "change/column_name.h"

char *
sa_fold_column(const char *name)
{
	List *parts;

	if (SplitIdentifierString(pstrdup(name), '.', &parts) && list_length(parts) == 1)
		return linitial(parts);
	/* SQL would want quotes around a name with a blank or a dot in it. A setting does not. */
	return downcase_identifier(name, (int) strlen(name), false, false);
}

int
sa_name_position(const List *names, const char *name)
{
	for (int i = 0; i < list_length(names); i++)
	{
		const char *candidate = list_nth(names, i);

		if (candidate && strcmp(candidate, name) == 0)
			return i;
	}
	return -1;
}

bool
sa_names_equal(const List *some, const List *others)
{
	if (list_length(some) != list_length(others))
		return false;
	for (int i = 0; i < list_length(some); i++)
	{
		const char *one = list_nth(some, i);
		const char *other = list_nth(others, i);

		if (one && other ? strcmp(one, other) != 0 : one != other)
			return false;
	}
	return true;
}

char *
sa_resolve_column(const char *name, const List *columns)
{
	int position = sa_name_position(columns, name);

	if (position < 0)
		position = sa_name_position(columns, sa_fold_column(name));
	return position < 0 ? NULL : list_nth(columns, position);
}

List *
sa_resolve_columns(const List *names, const List *columns)
{
	List *resolved = NIL;
	const ListCell *cell;

	foreach(cell, names)
	{
		char *name = lfirst(cell);
		char *column = name ? sa_resolve_column(name, columns) : NULL;

		resolved = lappend(resolved, column ? column : name);
	}
	return resolved;
}
