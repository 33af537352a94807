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
#include "write/key.h"
#include "write/target_cache.h"

/* Stands for the way of hashing, so that the keys of a release with another are made anew. */
#define SIGNATURE_SEED 2

typedef struct KeyColumn
{
	const char *name;
	Oid type; /* these three are 0 with no destination table */
	int32 type_modifier;
	Oid collation;
} KeyColumn;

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

static List *
add_column(List *columns, KeyColumn column)
{
	return lappend(columns, memcpy(palloc(sizeof(KeyColumn)), &column, sizeof(KeyColumn)));
}

/* Values that the key's index takes for equal must hash alike, though their column may not. */
static List *
destination_key_columns(const SaTarget *target, const SaKey *key)
{
	List *columns = NIL;

	for (int i = 0; key && i < key->count; i++)
	{
		const FormData_pg_attribute *column = sa_attribute(target, key->positions[i]);
		SaEquality equality = sa_key_equality(target, key, i);

		/* No hash is known to agree with another operator, so the other columns must do. */
		if (equality.operator_id != target->columns[key->positions[i]].type->eq_opr)
			continue;
		columns = add_column(columns, (KeyColumn){pstrdup(NameStr(column->attname)),
												  column->atttypid, column->atttypmod,
												  sa_is_loose_collation(equality.collation)
													  ? equality.collation
													  : column->attcollation});
	}
	return columns;
}

static int
compare_names(const ListCell *a, const ListCell *b)
{
	return strcmp(((const KeyColumn *) lfirst(a))->name, ((const KeyColumn *) lfirst(b))->name);
}

static int64
signature_of(const List *columns)
{
	uint64 signature = SIGNATURE_SEED;
	const ListCell *cell;

	foreach(cell, columns)
	{
		const KeyColumn *column = lfirst(cell);
		uint32 type[] = {column->type, (uint32) column->type_modifier, column->collation};

		signature = hash_bytes_extended((const unsigned char *) type, sizeof(type),
										hash_text(signature, column->name));
	}
	return (int64) signature;
}

SaRowKey
sa_row_key(SaShape *shape, const SaTableSettings *settings)
{
	uint64 use = sa_use_begin();
	const SaBinding *binding = sa_bind(use, shape, settings->apply->apply_user, true);
	List *identity = source_key_columns(shape);
	List *columns = NIL;

	if (binding)
		columns =
			destination_key_columns(binding->target, sa_identity_key(binding, shape, settings));
	for (int i = 0; binding == NULL && i < list_length(identity); i++)
		columns = add_column(columns, (KeyColumn){list_nth(identity, i)});
	list_sort(columns, compare_names);
	sa_use_end(use);
	return (SaRowKey){columns, signature_of(columns), identity};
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
hash_value(SaTarget *target, const KeyColumn *column, const SaValue *value, uint64 seed)
{
	int position = target ? sa_target_find_column(target, column->name) : -1;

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
		seed, DatumGetUInt64(FunctionCall2Coll(hash, column->collation, cells[position].datum,
											   UInt64GetDatum(seed))));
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
		const KeyColumn *column = lfirst(cell);
		int i = sa_shape_find_column(shape, column->name);
		const SaValue *side = i < 0 || SA_IS_KNOWN(values[i].state) ? values : fallback;

		if (i < 0 || side == NULL || !SA_IS_KNOWN(side[i].state))
			return false;
		hash = hash_value(target, column, &side[i], hash);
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
