/*
 * Reading and writing tombstones.
 *
 * A tombstone holds a digest of its key's text, so that one table serves keys of any type and size,
 * and a dump restores it. Keys that are equal must therefore read the same in every session.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "catalog/access.h"
#include "common/text_forms.h"
#include "write/tombstone.h"

static char *
text_under_fixed_settings(Oid type, Datum value)
{
	int nest_level = NewGUCNestLevel();

	set_config_option("TimeZone", "UTC", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
					  false);

	char *text = sa_value_text(type, value);

	AtEOXact_GUC(true, nest_level);
	return text;
}

/* Whether equal values can read differently, as under citext or a case-blind collation. */
static bool
has_loose_equality(Oid type, Oid collation)
{
	if (type == FLOAT4OID || type == FLOAT8OID || type == INTERVALOID || type == JSONBOID)
		return true;
	return OidIsValid(collation) &&
		   ((type != TEXTOID && type != VARCHAROID) || !get_collation_isdeterministic(collation));
}

/*
 * A type's hash agrees with its equality, but serves only where text does not: that of an enum does
 * not survive a dump, and those of bigint and numeric collide for everyday values.
 */
static char *
canonical_text(Form_pg_attribute column, Datum value)
{
	Oid type = getBaseType(column->atttypid);

	if (type == NUMERICOID)
		return numeric_normalize(DatumGetNumeric(value));
	if (has_loose_equality(type, column->attcollation))
	{
		FmgrInfo *hash =
			&lookup_type_cache(type, TYPECACHE_HASH_EXTENDED_PROC_FINFO)->hash_extended_proc_finfo;

		if (OidIsValid(hash->fn_oid))
			return sa_int64_text(DatumGetInt64(
				FunctionCall2Coll(hash, column->attcollation, value, Int64GetDatum(0))));
	}
	if (type == INT4OID || type == INT8OID || type == TEXTOID || type == VARCHAROID ||
		type == UUIDOID)
		return sa_value_text(type, value);
	return text_under_fixed_settings(type, value);
}

SaTombstone
sa_tombstone_for(Oid table, TupleDesc descriptor, const SaKey *key, const SaCell *cells)
{
	List *ancestors = get_rel_relispartition(table) ? get_partition_ancestors(table) : NIL;
	StringInfoData key_text;

	initStringInfo(&key_text);
	for (int i = 0; i < key->count; i++)
	{
		const SaCell *cell = &cells[key->positions[i]];

		Assert(cell->unparsed == NULL);
		if (cell->state != SA_PRESENT)
			continue; /* The primary key refuses this row. */

		const char *text =
			canonical_text(TupleDescAttr(descriptor, key->positions[i]), cell->datum);

		appendStringInfo(&key_text, "%zu:%s", strlen(text), text);
	}

	Datum digest = DirectFunctionCall1(sha256_bytea, CStringGetTextDatum(key_text.data));

	return (SaTombstone){psprintf("%u", ancestors ? llast_oid(ancestors) : table),
						 DatumGetCString(DirectFunctionCall1(byteaout, digest))};
}

static char *
only_value(const List *rows)
{
	return rows ? ((char **) linitial(rows))[0] : NULL;
}

char *
sa_tombstone_read(SaTombstone tombstone)
{
	return only_value(sa_query("SELECT stamp FROM streams_apply.tombstone"
							   " WHERE relation = $1::oid AND key_digest = $2::bytea",
							   tombstone.table, tombstone.key_digest));
}

/* A row that is inserted and deleted again still makes other inserters wait for the commit. */
char *
sa_tombstone_claim(SaTombstone tombstone)
{
	char *stamp = only_value(sa_query(
		"INSERT INTO streams_apply.tombstone AS t (relation, key_digest)"
		" VALUES ($1::oid, $2::bytea)"
		" ON CONFLICT (relation, key_digest) DO UPDATE SET stamp = t.stamp RETURNING stamp",
		tombstone.table, tombstone.key_digest));

	if (stamp == NULL)
		sa_query("DELETE FROM streams_apply.tombstone"
				 " WHERE relation = $1::oid AND key_digest = $2::bytea",
				 tombstone.table, tombstone.key_digest);
	return stamp;
}

void
sa_tombstone_bury(SaTombstone tombstone, const char *stamp)
{
	sa_query("INSERT INTO streams_apply.tombstone AS t (relation, key_digest, stamp)"
			 " VALUES ($1::oid, $2::bytea, $3) ON CONFLICT (relation, key_digest) DO UPDATE"
			 " SET stamp = greatest(t.stamp, excluded.stamp), buried_at = excluded.buried_at",
			 tombstone.table, tombstone.key_digest, stamp);
}
