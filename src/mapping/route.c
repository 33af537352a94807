/*
 * Filtering and mapping changes.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "catalog/access.h"
#include "common/names.h"
#include "mapping/route.h"
#include "write/binding.h"

/* What one version of the settings makes of a source shape. */
typedef struct SaRoute
{
	uint64 settings_version;
	bool is_dropped;
	XLogRecPtr instantiation_scn;
	const char *doubled_column;
	SaShape *shape;
	bool keeps_columns;
	int copied_count; /* the shape has these columns of the source's first, and then constants */
	int *source_positions;
	SaValue *constants;
} SaRoute;

SaMapping
sa_mapping_of(const SaSettings *settings, const char *owner, const char *name)
{
	List *rows = sa_settings_matching(settings, "mapping", owner, name);

	if (rows == NIL)
		return (SaMapping){owner, name};

	const SaSettingRow *row = linitial(rows);
	const char *new_owner = linitial(row->arguments);
	const char *new_name = lsecond(row->arguments);

	return (SaMapping){new_owner[0] ? new_owner : owner, new_name[0] ? new_name : name, row,
					   linitial(sa_settings_matching(settings, "constants", owner, name))};
}

static int
position_in(const SaSettingRow *row, const char *name)
{
	for (int i = 0; row && i < list_length(row->names); i++)
	{
		if (strcmp(list_nth(row->names, i), name) == 0)
			return i;
	}
	return -1;
}

const char *
sa_mapped_column(const SaMapping *mapping, const char *column)
{
	int position = position_in(mapping->columns, column);
	const char *mapped = position < 0 ? column : list_nth(mapping->columns->texts, position);

	return mapped && position_in(mapping->constants, mapped) < 0 ? mapped : NULL;
}

bool
sa_is_private_table(const char *owner, const char *name)
{
	return strcmp(owner, SA_SCHEMA) == 0 && sa_is_private_relation(sa_find_table(owner, name));
}

static void
map_columns(SaRoute *route, const SaShape *received, const SaMapping *mapping)
{
	const List *constant_names = mapping->constants ? mapping->constants->names : NIL;
	int capacity = received->column_count + list_length(constant_names);
	SaShape *shape = sa_shape_make(pstrdup(mapping->owner), pstrdup(mapping->name), capacity);

	shape->source_owner = received->owner;
	shape->source_name = received->name;
	shape->has_identity = received->has_identity;
	shape->in_identity = palloc(capacity * sizeof(bool));
	route->source_positions = palloc(received->column_count * sizeof(int));
	route->constants = palloc(list_length(constant_names) * sizeof(SaValue));
	for (int i = 0; i < received->column_count; i++)
	{
		const char *column = sa_mapped_column(mapping, received->columns[i]);

		if (column == NULL)
			continue;
		if (mapping->columns && sa_shape_find_column(shape, column) >= 0)
			route->doubled_column = column;
		route->source_positions[route->copied_count++] = i;
		shape->in_identity[shape->column_count] =
			received->has_identity && received->in_identity[i];
		shape->columns[shape->column_count++] = column;
	}
	for (int i = 0; i < list_length(constant_names); i++)
	{
		const char *constant = list_nth(mapping->constants->texts, i);

		route->constants[i] = constant ? (SaValue){constant, (int) strlen(constant), SA_PRESENT}
									   : (SaValue){.state = SA_NULL};
		shape->in_identity[shape->column_count] = true;
		shape->columns[shape->column_count++] = list_nth(constant_names, i);
	}
	route->keeps_columns = route->copied_count == received->column_count && constant_names == NIL;
	route->shape = shape;
}

static const SaRoute *
route_of(SaShape *received, const SaSettings *settings)
{
	if (likely(received->route && received->route->settings_version == settings->version))
		return received->route;
	if (received->route)
		MemoryContextDelete(received->route->shape->memory);
	received->route = NULL;

	MemoryContext outer = MemoryContextSwitchTo(
		AllocSetContextCreate(received->memory, "route", ALLOCSET_SMALL_SIZES));
	SaRoute *route = palloc0(sizeof(SaRoute));
	SaMapping mapping = sa_mapping_of(settings, received->owner, received->name);
	List *positions =
		sa_settings_matching(settings, "instantiation", received->owner, received->name);
	ListCell *cell;

	route->settings_version = settings->version;
	route->is_dropped = sa_is_private_table(received->owner, received->name);
	foreach(cell, positions)
	{
		XLogRecPtr scn = sa_parse_lsn(linitial(((SaSettingRow *) lfirst(cell))->arguments));

		route->instantiation_scn = Max(route->instantiation_scn, scn);
	}
	map_columns(route, received, &mapping);
	MemoryContextSwitchTo(outer);
	return received->route = route;
}

/* With no values, only the constants. */
static SaValue *
map_values(const SaRoute *route, const SaValue *values)
{
	SaValue *mapped = palloc0(route->shape->column_count * sizeof(SaValue));

	for (int i = 0; values && i < route->copied_count; i++)
		mapped[i] = values[route->source_positions[i]];
	for (int i = route->copied_count; i < route->shape->column_count; i++)
		mapped[i] = route->constants[i - route->copied_count];
	return mapped;
}

static void
map_change(const SaRoute *route, SaChange *change)
{
	if (route->doubled_column)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
				errmsg("two columns of source table %s are mapped to column \"%s\"",
					   sa_shape_table_name(change->shape), route->doubled_column),
				errhint("Rename or drop one of them in the column_map of map_table."));
	change->shape = route->shape;
	if (route->keeps_columns)
		return;
	if (change->old_values ||
		(change->command == SA_TRUNCATE && route->copied_count < route->shape->column_count))
		change->old_values = map_values(route, change->old_values);
	if (change->new_values)
		change->new_values = map_values(route, change->new_values);
}

static bool
is_wanted(const SaRoutedSource *routed, const SaRoute *route, const SaChange *change)
{
	const SaTransaction *transaction = &routed->source.transaction;
	const SaSettings *settings = routed->settings;

	if (change->origin &&
		(settings->local_origin_only || strcmp(change->origin, settings->origin_name) == 0))
		return false;
	return !route->is_dropped &&
		   (transaction->id == 0 || transaction->commit_scn >= route->instantiation_scn);
}

static bool
next_routed(SaChangeSource *source, SaChange *change)
{
	SaRoutedSource *routed = (SaRoutedSource *) source;
	MemoryContext outer = CurrentMemoryContext;
	MemoryContext dropped = NULL;
	bool has_next;

	/* Any number of changes may be left out, so all but the first are read into scratch memory. */
	while ((has_next = routed->received->next(routed->received, change)))
	{
		const SaRoute *route = route_of(change->shape, routed->settings);

		if (is_wanted(routed, route, change))
		{
			map_change(route, change);
			change->transaction = &source->transaction;
			change->message_number = ++routed->count;
			break;
		}
		CHECK_FOR_INTERRUPTS();
		if (dropped == NULL)
			dropped = AllocSetContextCreate(outer, "dropped change", ALLOCSET_DEFAULT_SIZES);
		MemoryContextReset(dropped);
		MemoryContextSwitchTo(dropped);
	}
	MemoryContextSwitchTo(outer);
	return has_next;
}

static void
mark_routed(SaChangeSource *source)
{
	SaRoutedSource *routed = (SaRoutedSource *) source;

	routed->received->mark(routed->received);
	routed->marked_count = routed->count;
}

static void
rewind_routed(SaChangeSource *source, SaRewindPoint point)
{
	SaRoutedSource *routed = (SaRoutedSource *) source;

	routed->received->rewind(routed->received, point);
	routed->count = point == SA_TO_MARK ? routed->marked_count : 0;
}

SaRoutedSource
sa_route_changes(SaChangeSource *received, const SaSettings *settings)
{
	SaRoutedSource routed = {
		{next_routed, mark_routed, rewind_routed, received->transaction}, received, settings};

	routed.source.transaction.apply_name = settings->apply_name;
	routed.source.transaction.source_database = settings->source_database;
	return routed;
}
