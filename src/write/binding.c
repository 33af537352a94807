/*
 * Binding shapes to targets.
 */
#include "postgres.h"

#include "common/names.h"
#include "write/binding.h"
#include "write/target_cache.h"

static bool
is_source_table(const SaTarget *target, const SaShape *shape)
{
	if (!target->id.is_default_write || shape->source_owner == NULL || shape->source_name == NULL)
		return false;
	return sa_share_rows(target->id.relation,
						 sa_find_table(shape->source_owner, shape->source_name));
}

static SaTarget *
acquire_by_name(uint64 use, const SaShape *shape, SaTargetId id)
{
	for (;;)
	{
		id.relation = sa_find_table(shape->owner, shape->name);
		if (!OidIsValid(id.relation))
			return NULL;

		uint64 version = sa_target_cache_version;
		SaTarget *target = sa_target_acquire(use, id);

		/* The name may have passed to another table while we waited for the lock. */
		if (target && ((version == sa_target_cache_version && target->serial < use) ||
					   sa_find_table(shape->owner, shape->name) == id.relation))
			return target;
	}
}

const SaBinding *
sa_bind(uint64 use, SaShape *shape, Oid invoker, bool is_default_write)
{
	SaBinding *binding = shape->bindings[is_default_write];

	if (binding && binding->version == sa_target_cache_version &&
		binding->target->id.invoker == invoker && sa_target_reacquire(use, binding->target))
		return binding;

	SaTarget *target = acquire_by_name(
		use, shape, (SaTargetId){.invoker = invoker, .is_default_write = is_default_write});

	if (target == NULL)
		return NULL;
	if (binding == NULL)
		binding = shape->bindings[is_default_write] = MemoryContextAllocZero(
			shape->memory, offsetof(SaBinding, positions) + shape->column_count * sizeof(int));
	binding->version = 0;
	binding->target = target;
	binding->is_source_table = is_source_table(target, shape);
	for (int i = 0; i < shape->column_count; i++)
		binding->positions[i] = sa_target_find_column(target, shape->columns[i]);
	binding->version = sa_target_cache_version;
	return binding;
}

static bool
is_open(const SaBinding *binding)
{
	return binding && binding->version == sa_target_cache_version && binding->target->is_valid &&
		   binding->target->relation != NULL;
}

const SaBinding *
sa_open_binding(const SaShape *shape)
{
	if (is_open(shape->bindings[true]))
		return shape->bindings[true];
	return is_open(shape->bindings[false]) ? shape->bindings[false] : NULL;
}

void
sa_raise_missing_table(const SaShape *shape)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
			errmsg("destination table %s does not exist", sa_shape_table_name(shape)),
			errhint("Create the table, name another with map_table, or set a DML handler."));
}

SaCell *
sa_bind_values(const SaBinding *binding, const SaShape *shape, const SaValue *values,
			   const char **stray)
{
	SaCell *cells = sa_empty_row(binding->target);

	*stray = NULL;
	for (int i = 0; values && i < shape->column_count; i++)
	{
		SaValueState state = values[i].state;

		if (state == SA_ABSENT)
			continue;
		if (binding->positions[i] < 0)
			*stray = *stray ? *stray : shape->columns[i];
		else
			cells[binding->positions[i]] =
				(SaCell){.state = state, .unparsed = SA_IS_KNOWN(state) ? &values[i] : NULL};
	}
	return cells;
}

static SaKey *
make_key(SaKeyKind kind, int capacity)
{
	SaKey *key = palloc(sizeof(SaKey));

	*key = (SaKey){.kind = kind, .positions = palloc(capacity * sizeof(int))};
	return key;
}

static const SaKey *
substitute_key(const SaTarget *target, const List *columns, const SaCell *cells)
{
	SaKey *key = make_key(SA_KEY_SUBSTITUTE, list_length(columns));
	const ListCell *cell;

	foreach(cell, columns)
	{
		const char *column = lfirst(cell);
		int position = sa_target_column(target, column);

		if (!SA_IS_KNOWN(cells[position].state))
			ereport(ERROR, errcode(ERRCODE_SA_VALUE_NOT_SENT),
					errmsg("key column \"%s\" of table %s was not sent", column, target->sql_name),
					errhint("The source's replica identity must cover the columns given to "
							"set_key_columns; REPLICA IDENTITY FULL covers all."));
		key->positions[key->count++] = position;
	}
	return key;
}

static bool
holds_key(const SaKey *key, const SaCell *cells)
{
	for (int i = 0; i < key->count; i++)
	{
		if (cells[key->positions[i]].state != SA_PRESENT)
			return false;
	}
	return true;
}

const SaKey *
sa_unique_key_held(const SaTarget *target, const SaCell *cells)
{
	ListCell *cell;

	foreach(cell, target->unique_keys)
	{
		if (holds_key(lfirst(cell), cells))
			return lfirst(cell);
	}
	return NULL;
}

const SaKey *
sa_choose_key(const SaTarget *target, const SaTableSettings *settings, const SaCell *cells)
{
	return settings->key_columns != NIL ? substitute_key(target, settings->key_columns, cells)
										: sa_unique_key_held(target, cells);
}

SaKey *
sa_key_of_all_values(const SaTarget *target, const SaCell *cells)
{
	SaKey *key = make_key(SA_KEY_ALL_VALUES, target->descriptor->natts);

	for (int position = 0; position < target->descriptor->natts; position++)
	{
		if (SA_IS_KNOWN(cells[position].state))
			key->positions[key->count++] = position;
	}
	return key;
}

List *
sa_columns_maybe_null(const SaTarget *target, const SaShape *shape, const SaCell *old_cells)
{
	List *names = NIL;

	for (int i = 0; i < target->live_column_count; i++)
	{
		int position = target->positions_by_name[i];
		char *name = NameStr(sa_attribute(target, position)->attname);

		/* The shape of an LCR does not tell which columns the source has. */
		if (!SA_IS_KNOWN(old_cells[position].state) &&
			!sa_attribute(target, position)->attgenerated &&
			(!shape->has_identity || sa_shape_find_column(shape, name) >= 0))
			names = lappend(names, name);
	}
	return names;
}

const SaKey *
sa_identity_key(const SaBinding *binding, const SaShape *shape, const SaTableSettings *settings)
{
	const SaTarget *target = binding->target;
	SaCell *cells = sa_empty_row(target);
	ListCell *cell;

	for (int i = 0; i < shape->column_count; i++)
	{
		if (binding->positions[i] >= 0 && (!shape->has_identity || shape->in_identity[i]))
			cells[binding->positions[i]].state = SA_PRESENT;
	}
	foreach(cell, settings->key_columns)
	{
		int position = sa_target_find_column(target, lfirst(cell));

		if (position < 0)
			return NULL;
		cells[position].state = SA_PRESENT;
	}

	const SaKey *key = sa_choose_key(target, settings, cells);

	return key ? key : sa_key_of_all_values(target, cells);
}
