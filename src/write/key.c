/*
 * Reading a key from its index, and comparing by it.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/stratnum.h"
#include "catalog/pg_am.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_index.h"
#include "catalog/pg_opclass.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "write/key.h"

static Oid
oid_of_index_column(HeapTuple index, AttrNumber field, int column)
{
	bool is_null;
	Datum vector = SysCacheGetAttr(INDEXRELID, index, field, &is_null);

	Assert(!is_null);
	return ((const oidvector *) DatumGetPointer(vector))->values[column];
}

static SaEquality
equality_of_column(Oid table, AttrNumber column)
{
	SaEquality equality;
	Oid type;
	int32 typmod;

	get_atttypetypmodcoll(table, column, &type, &typmod, &equality.collation);
	equality.operator_id = lookup_type_cache(getBaseType(type), TYPECACHE_EQ_OPR)->eq_opr;
	return equality;
}

static bool
is_btree_class(Oid class)
{
	HeapTuple tuple = SearchSysCache1(CLAOID, ObjectIdGetDatum(class));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for operator class %u", class);

	bool is_btree = ((Form_pg_opclass) GETSTRUCT(tuple))->opcmethod == BTREE_AM_OID;

	ReleaseSysCache(tuple);
	return is_btree;
}

/* Returns NULL if the index compares all columns as they compare themselves. */
static const SaEquality *
equalities_of_index(HeapTuple index)
{
	Form_pg_index form = (Form_pg_index) GETSTRUCT(index);
	SaEquality *equalities = palloc(form->indnkeyatts * sizeof(SaEquality));
	bool differs = false;

	for (int i = 0; i < form->indnkeyatts; i++)
	{
		SaEquality own = equality_of_column(form->indrelid, form->indkey.values[i]);
		Oid class = oid_of_index_column(index, Anum_pg_index_indclass, i);
		Oid type = get_opclass_input_type(class);

		equalities[i] = own;
		/* The GiST index of a key WITHOUT OVERLAPS uses the types' default classes. */
		if (!is_btree_class(class))
			continue;
		equalities[i] = (SaEquality){
			get_opfamily_member(get_opclass_family(class), type, type, BTEqualStrategyNumber),
			oid_of_index_column(index, Anum_pg_index_indcollation, i)};
		differs |= memcmp(&equalities[i], &own, sizeof(own)) != 0;
	}
	return differs ? equalities : NULL;
}

SaKey *
sa_index_key(Oid index)
{
	HeapTuple tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(index));

	if (!HeapTupleIsValid(tuple))
		return NULL;

	Form_pg_index form = (Form_pg_index) GETSTRUCT(tuple);
	SaKey *key = palloc(sizeof(SaKey));
	bool has_expression = false;

	*key = (SaKey){SA_KEY_UNIQUE, get_rel_name(index), form->indnkeyatts,
				   palloc(form->indnkeyatts * sizeof(int))};
	for (int i = 0; i < key->count; i++)
	{
		key->positions[i] = form->indkey.values[i] - 1;
		has_expression |= key->positions[i] < 0;
	}
	if (!has_expression)
		key->equalities = equalities_of_index(tuple);
	ReleaseSysCache(tuple);
	return has_expression ? NULL : key;
}

bool
sa_key_has_column(const SaKey *key, int position)
{
	for (int i = 0; i < key->count; i++)
	{
		if (key->positions[i] == position)
			return true;
	}
	return false;
}

SaEquality
sa_key_equality(const SaTarget *target, const SaKey *key, int key_column)
{
	int position = key->positions[key_column];

	if (key->equalities)
		return key->equalities[key_column];
	return (SaEquality){target->columns[position].type->eq_opr,
						sa_attribute(target, position)->attcollation};
}

bool
sa_key_cells_equal(SaTarget *target, const SaKey *key, int key_column, const SaCell *a,
				   const SaCell *b)
{
	if (key->equalities == NULL || a->state != SA_PRESENT || b->state != SA_PRESENT)
		return sa_cells_equal(target, key->positions[key_column], a, b);

	SaEquality equality = key->equalities[key_column];

	return DatumGetBool(OidFunctionCall2Coll(get_opcode(equality.operator_id), equality.collation,
											 a->datum, b->datum));
}

bool
sa_is_loose_collation(Oid collation)
{
	return OidIsValid(collation) && collation != DEFAULT_COLLATION_OID &&
		   !get_collation_isdeterministic(collation);
}
