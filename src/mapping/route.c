/*
 * Filtering and mapping changes.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "catalog/relation.h"
#include "change/column_name.h"
#include "mapping/route.h"
#include "mapping/route_ddl.h"

/* What one version of the settings makes of a source shape. */
typedef struct SaRoute
{
	uint64 settings_version;
	uint64 settings_edition;
	uint64 catalog_version;
	SaMapping mapping;
	SaColumnMap map;
	bool is_dropped;
	XLogRecPtr instantiation_scn;
	SaShape *shape;
	bool keeps_columns;
	int copied_count; /* the shape has these columns of the source's first, and then constants */
	int *source_positions;
	SaValue *constants;
} SaRoute;

static SaColumnMap
column_map_of(const SaMapping *mapping, const SaShape *received)
{
	List *columns = NIL;

	for (int i = 0; i < received->column_count; i++)
		columns = lappend(columns, unconstify(char *, received->columns[i]));
	return sa_map_columns(mapping, columns);
}

static void
make_shape(SaRoute *route, const SaShape *received)
{
	const SaColumnMap *map = &route->map;
	int constant_count = list_length(map->constant_columns);
	int capacity = received->column_count + constant_count;
	SaShape *shape =
		sa_shape_make(pstrdup(route->mapping.owner), pstrdup(route->mapping.name), capacity);

	shape->source_owner = received->owner;
	shape->source_name = received->name;
	shape->has_identity = received->has_identity;
	shape->in_identity = palloc(capacity * sizeof(bool));
	route->source_positions = palloc(received->column_count * sizeof(int));
	route->constants = palloc(constant_count * sizeof(SaValue));
	for (int i = 0; i < received->column_count; i++)
	{
		const char *column = list_nth(map->columns, i);

		if (column == NULL)
			continue;
		route->source_positions[route->copied_count++] = i;
		shape->in_identity[shape->column_count] =
			received->has_identity && received->in_identity[i];
		shape->columns[shape->column_count++] = column;
	}
	for (int i = 0; i < constant_count; i++)
	{
		const char *constant = list_nth(map->constant_values, i);

		route->constants[i] = constant ? (SaValue){constant, (int) strlen(constant), SA_PRESENT}
									   : (SaValue){.state = SA_NULL};
		shape->in_identity[shape->column_count] = true;
		shape->columns[shape->column_count++] = list_nth(map->constant_columns, i);
	}
	route->keeps_columns = route->copied_count == received->column_count && constant_count == 0;
	route->shape = shape;
}

static SaRoute *
make_route(const SaShape *received, const SaSettings *settings)
{
	MemoryContext outer = MemoryContextSwitchTo(
		AllocSetContextCreate(received->memory, "route", ALLOCSET_SMALL_SIZES));
	SaRoute *route = palloc0(sizeof(SaRoute));

	route->settings_version = settings->version;
	route->settings_edition = settings->edition;
	route->catalog_version = sa_catalog_version;
	route->is_dropped = sa_is_private_table(received->owner, received->name);
	route->instantiation_scn = sa_instantiation_scn(settings, received->owner, received->name);
	route->mapping = sa_mapping_of(settings, received->owner, received->name);
	route->map = column_map_of(&route->mapping, received);
	make_shape(route, received);
	MemoryContextSwitchTo(outer);
	return route;
}

/* DDL can give the mapping's names another meaning, as when it creates the destination. */
static bool
is_outdated_by_ddl(SaRoute *route, const SaShape *received)
{
	uint64 version = sa_catalog_version;

	if (route->catalog_version == version || route->mapping.columns == NULL)
		return false;

	SaColumnMap map = column_map_of(&route->mapping, received);

	if (!sa_names_equal(map.columns, route->map.columns) ||
		!sa_names_equal(map.constant_columns, route->map.constant_columns))
		return true;
	route->catalog_version = version;
	return false;
}

static const SaRoute *
route_of(SaShape *received, const SaSettings *settings)
{
	if (unlikely(received->route && received->route->settings_version != settings->version))
	{
		MemoryContextDelete(received->route->shape->memory);
		received->route = NULL;
	}
	/* DDL comes in mid-transaction, where earlier changes may still use the old route's shape. */
	if (unlikely(received->route == NULL ||
				 received->route->settings_edition != settings->edition ||
				 is_outdated_by_ddl(received->route, received)))
		received->route = make_route(received, settings);
	return received->route;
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
	if (route->map.doubled_column)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
				errmsg("two columns of source table %s are mapped to column \"%s\"",
					   sa_shape_table_name(change->shape), route->map.doubled_column),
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

bool
sa_route_as_before(const SaSettings *settings, SaChange *change)
{
	const SaRoute *route = change->shape->route;

	if (route == NULL || route->settings_version != settings->version ||
		route->settings_edition != settings->edition || route->is_dropped ||
		route->map.doubled_column)
		return false;
	map_change(route, change);
	return true;
}

bool
sa_ignores_origin(const SaSettings *settings, const char *origin)
{
	return settings->local_origin_only || strcmp(origin, settings->origin_name) == 0;
}

/* Returns false to leave the change out. */
static bool
route_change(const SaRoutedSource *routed, SaChange *change)
{
	const SaTransaction *transaction = &routed->source.transaction;

	if (change->origin && sa_ignores_origin(routed->settings, change->origin))
		return false;
	if (unlikely(change->command == SA_DDL))
		return sa_route_ddl(routed->settings, transaction->commit_scn, change);

	const SaRoute *route = route_of(change->shape, routed->settings);

	if (route->is_dropped || (transaction->kind == SA_LIVE_TRANSACTION &&
							  transaction->commit_scn < route->instantiation_scn))
		return false;
	map_change(route, change);
	return true;
}

static bool
next_routed(SaChangeSource *source, SaChange *change)
{
	SaRoutedSource *routed = (SaRoutedSource *) source;
	MemoryContext outer = CurrentMemoryContext;
	MemoryContext dropped = NULL;
	bool has_next;

	sa_settings_follow_rollback(routed->settings);

	/* Any number of changes may be left out, so all but the first are read into scratch memory. */
	while ((has_next = routed->received->next(routed->received, change)))
	{
		if (route_change(routed, change))
		{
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
sa_route_changes(SaChangeSource *received, SaSettings *settings)
{
	SaRoutedSource routed = {
		{next_routed, mark_routed, rewind_routed, received->transaction}, received, settings};

	routed.source.transaction.apply_name = settings->apply_name;
	routed.source.transaction.source_database = settings->source_database;
	return routed;
}
