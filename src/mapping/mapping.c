/*
 * Mapping names and columns.
 *
 * A mapping may be older than its tables, so its column names are stored as the user gave them and
 * resolved here: the keys of column_map among the source's columns, and its values and the keys of
 * constants among the destination's.
 */
#include "postgres.h"

#include "catalog/access.h"
#include "catalog/relation.h"
#include "change/column_name.h"
#include "common/names.h"
#include "mapping/mapping.h"

/* The source's partitioning is not known here, so a source table inherits no setting. */
static List *
rows_for_source(const SaSettings *settings, const char *owner, const char *name)
{
	return sa_settings_covering(settings, list_make1(sa_make_table_name(owner, name)));
}

SaMapping
sa_mapping_of(const SaSettings *settings, const char *owner, const char *name)
{
	List *rows = rows_for_source(settings, owner, name);
	const SaSettingRow *row = sa_winning_row(rows, "mapping");

	if (row == NULL)
		return (SaMapping){owner, name};

	const char *new_owner = linitial(row->arguments);
	const char *new_name = lsecond(row->arguments);

	return (SaMapping){new_owner[0] ? new_owner : owner, new_name[0] ? new_name : name, row,
					   sa_winning_row(rows, "constants")};
}

static void
rename_columns(SaColumnMap *map, const SaSettingRow *row, const List *source_columns,
			   const List *destination_columns)
{
	List *keys = sa_resolve_columns(row->names, source_columns);
	List *new_names = sa_resolve_columns(row->texts, destination_columns);

	for (int i = 0; i < list_length(source_columns); i++)
	{
		const char *column = list_nth(source_columns, i);
		int entry = sa_name_position(row->names, column);

		/* A key that is spelt exactly wins over one that folds to the same column. */
		if (entry < 0)
			entry = sa_name_position(keys, column);
		if (entry < 0)
			continue;
		lfirst(list_nth_cell(map->entries, i)) = list_nth(row->names, entry);
		lfirst(list_nth_cell(map->columns, i)) = list_nth(new_names, entry);
	}
}

/* A constant replaces the source's column of the same name. */
static void
add_constants(SaColumnMap *map, const SaSettingRow *row, const List *destination_columns)
{
	ListCell *cell;

	/* Where handlers take the changes there may be no table, and only the source's names count. */
	map->constant_columns =
		sa_resolve_columns(row->names, destination_columns ? destination_columns : map->columns);
	map->constant_values = row->texts;
	foreach(cell, map->columns)
	{
		if (lfirst(cell) && sa_name_position(map->constant_columns, lfirst(cell)) >= 0)
			lfirst(cell) = NULL;
	}
}

static const char *
repeated_name(const List *names)
{
	for (int i = 0; i < list_length(names); i++)
	{
		const char *name = list_nth(names, i);

		if (name && sa_name_position(names, name) != i)
			return name;
	}
	return NULL;
}

SaColumnMap
sa_map_columns(const SaMapping *mapping, const List *source_columns)
{
	SaColumnMap map = {.columns = list_copy(source_columns)};

	for (int i = 0; i < list_length(source_columns); i++)
		map.entries = lappend(map.entries, NULL);
	if (mapping->columns == NULL)
		return map;

	List *destination_columns = sa_table_columns(sa_find_table(mapping->owner, mapping->name));

	rename_columns(&map, mapping->columns, source_columns, destination_columns);
	add_constants(&map, mapping->constants, destination_columns);
	map.doubled_column = repeated_name(list_concat_copy(map.columns, map.constant_columns));
	return map;
}

XLogRecPtr
sa_instantiation_scn(const SaSettings *settings, const char *owner, const char *name)
{
	List *rows = sa_rows_of_kind(rows_for_source(settings, owner, name), "instantiation");
	XLogRecPtr greatest = InvalidXLogRecPtr;
	ListCell *cell;

	foreach(cell, rows)
	{
		XLogRecPtr scn = sa_parse_lsn(linitial(((SaSettingRow *) lfirst(cell))->arguments));

		greatest = Max(greatest, scn);
	}
	return greatest;
}

bool
sa_is_private_table(const char *owner, const char *name)
{
	return strcmp(owner, SA_SCHEMA) == 0 && sa_is_private_relation(sa_find_table(owner, name));
}
