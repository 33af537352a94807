/*
 * Hashing keys.
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "common/role.h"
#include "queue/keys.h"
#include "queue/row_hash.h"
#include "write/binding.h"
#include "write/deferred.h"
#include "write/target_cache.h"

/* Stands for the way of hashing, so that the keys of a release with another are made anew. */
#define SIGNATURE_SEED 2

static uint64
hash_text(uint64 seed, const char *text)
{
	return hash_bytes_extended((const unsigned char *) text, (int) strlen(text), seed);
}

/* The source's identity; and if it has none, all columns. */
static List *
source_key_columns(const SaShape *shape)
{
	List *columns = NIL;

	for (int i = 0; i < shape->column_count; i++)
	{
		if (!shape->has_identity || shape->in_identity[i])
			columns = lappend(columns, unconstify(char *, shape->columns[i]));
	}
	return columns;
}

static int
compare_names(const ListCell *a, const ListCell *b)
{
	return strcmp(lfirst(a), lfirst(b));
}

SaRowKey
sa_row_key(SaShape *shape, const SaTableSettings *settings)
{
	uint64 use = sa_use_begin();
	const SaBinding *binding = sa_bind(use, shape, settings->apply->apply_user, true);
	const SaTarget *target = binding ? binding->target : NULL;
	const SaKey *key = binding ? sa_identity_key(binding, shape, settings) : NULL;
	List *columns = NIL;
	uint64 signature = SIGNATURE_SEED;
	ListCell *cell;

	for (int i = 0; key && i < key->count; i++)
		columns =
			lappend(columns, pstrdup(NameStr(sa_attribute(target, key->positions[i])->attname)));
	if (binding == NULL)
		columns = source_key_columns(shape);
	list_sort(columns, compare_names);
	foreach(cell, columns)
	{
		signature = hash_text(signature, lfirst(cell));
		if (target)
		{
			Form_pg_attribute column = sa_attribute(target, sa_target_column(target, lfirst(cell)));
			uint32 type[] = {column->atttypid, (uint32) column->atttypmod, column->attcollation};

			signature = hash_bytes_extended((const unsigned char *) type, sizeof(type), signature);
		}
	}
	sa_use_end(use);
	return (SaRowKey){columns, (int64) signature, source_key_columns(shape)};
}

SaRowKey
sa_row_key_for(const List *identity_columns, const SaTableSettings *settings)
{
	SaShape *shape = sa_shape_make(NameStr(settings->table.owner), NameStr(settings->table.name),
								   list_length(identity_columns));
	const ListCell *cell;

	foreach(cell, identity_columns)
		shape->columns[shape->column_count++] = lfirst(cell);
	return sa_row_key(shape, settings);
}

List *
sa_likely_identity(const SaChange *change)
{
	const SaValue *values = change->old_values ? change->old_values : change->new_values;
	List *columns = NIL;

	for (int i = 0; values && i < change->shape->column_count; i++)
	{
		if (SA_IS_KNOWN(values[i].state))
			columns = lappend(columns, unconstify(char *, change->shape->columns[i]));
	}
	return columns;
}

static uint64
hash_value(SaTarget *target, const char *column, const SaValue *value, uint64 seed)
{
	int position = target ? sa_target_find_column(target, column) : -1;

	if (value->state == SA_NULL)
		return hash_bytes_uint32_extended(0, seed);
	if (position < 0)
		return hash_text(seed, value->text);

	SaCell *cells = sa_empty_row(target);
	FmgrInfo *hash = &target->columns[position].type->hash_extended_proc_finfo;

	sa_set_cell_text(target, cells, position, value->text);
	if (!OidIsValid(hash->fn_oid))
		return hash_text(seed, sa_cell_text(target, cells, position));
	return hash_combine64(
		seed, DatumGetUInt64(FunctionCall2Coll(hash, sa_attribute(target, position)->attcollation,
											   cells[position].datum, UInt64GetDatum(seed))));
}

/* A key column that `values` lacks is taken from `fallback`. Returns false if both lack one. */
static bool
hash_key(SaTarget *target, const SaShape *shape, const SaRowKey *key, const SaValue *values,
		 const SaValue *fallback, int64 *result)
{
	uint64 hash = (uint64) key->signature;
	const ListCell *cell;

	foreach(cell, key->columns)
	{
		int i = sa_shape_find_column(shape, lfirst(cell));
		const SaValue *side = i < 0 || SA_IS_KNOWN(values[i].state) ? values : fallback;

		if (i < 0 || side == NULL || !SA_IS_KNOWN(side[i].state))
			return false;
		hash = hash_value(target, lfirst(cell), &side[i], hash);
	}
	*result = (int64) (hash < SA_MARK_COUNT ? hash + SA_MARK_COUNT : hash);
	return true;
}

int
sa_row_hashes(const SaChange *change, const SaTableSettings *settings, const SaRowKey *key,
			  int64 hashes[2])
{
	if (change->command == SA_TRUNCATE || key->columns == NIL)
		return 0;

	uint64 use = sa_use_begin();
	const SaBinding *binding = sa_bind(use, change->shape, settings->apply->apply_user, true);
	SaTarget *target = binding ? binding->target : NULL;
	Oid role = target ? target->writer : settings->apply->apply_user;
	SaRoleSwitch role_switch = sa_become(role);
	bool is_known = true;
	int count = 0;

	sa_note_acting_role(role);
	if (change->old_values)
		is_known = hash_key(target, change->shape, key, change->old_values, NULL, &hashes[count++]);
	if (change->new_values && is_known)
		is_known = hash_key(target, change->shape, key, change->new_values, change->old_values,
							&hashes[count++]);
	sa_revert(&role_switch);
	sa_use_end(use);
	if (!is_known)
		return 0;
	return count == 2 && hashes[0] == hashes[1] ? 1 : count;
}
