/*
 * The triggers of add_auto_cdr, which make each local write outrank all that its key has held here.
 *
 * Before a write the row gets its stamp. After it, a key that was left gets a tombstone, and a key
 * that was taken is claimed; write/tombstone.h explains why.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/tableam.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "write/key.h"
#include "write/merge.h"
#include "write/stamp.h"
#include "write/tombstone.h"

typedef struct StampedTable
{
	Relation relation;
	const SaKey *key;
	int stamp_position;
} StampedTable;

PG_FUNCTION_INFO_V1(sa_sql_stamp_row);

static char *
qualified_name(Relation relation)
{
	return quote_qualified_identifier(get_namespace_name(RelationGetNamespace(relation)),
									  RelationGetRelationName(relation));
}

static StampedTable
describe_table(const TriggerData *call)
{
	Relation relation = call->tg_relation;
	const char *name = RelationGetRelationName(relation);

	/* This sets rd_pkindex. */
	list_free(RelationGetIndexList(relation));
	if (!OidIsValid(relation->rd_pkindex))
		sa_raise_stamp_without_key(name);
	if (!TRIGGER_FIRED_BY_INSERT(call->tg_event) &&
		relation->rd_rel->relreplident != REPLICA_IDENTITY_FULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" has stamps, but not REPLICA IDENTITY FULL", name),
				errdetail("Other sites could not tell which version of a row is changed."),
				errhint("Run ALTER TABLE %s REPLICA IDENTITY FULL.", qualified_name(relation)));
	return (StampedTable){
		relation, sa_index_key(relation->rd_pkindex),
		sa_stamp_position(RelationGetDescr(relation), call->tg_trigger->tgargs[0], name)};
}

static SaCell
cell_of(const StampedTable *table, HeapTuple row, int position)
{
	bool is_null;
	Datum value = heap_getattr(row, position + 1, RelationGetDescr(table->relation), &is_null);

	return (SaCell){.state = is_null ? SA_NULL : SA_PRESENT, .datum = value};
}

static char *
stamp_of(const StampedTable *table, HeapTuple row)
{
	SaCell cell = cell_of(table, row, table->stamp_position);

	return cell.state == SA_PRESENT ? TextDatumGetCString(cell.datum) : NULL;
}

static SaTombstone
tombstone_of(const StampedTable *table, HeapTuple row)
{
	TupleDesc descriptor = RelationGetDescr(table->relation);
	SaCell *cells = palloc0(descriptor->natts * sizeof(SaCell));

	for (int i = 0; i < table->key->count; i++)
		cells[table->key->positions[i]] = cell_of(table, row, table->key->positions[i]);
	return sa_tombstone_for(RelationGetRelid(table->relation), descriptor, table->key, cells);
}

/* By their bytes. A key that is only spelled anew leaves a tombstone, which its row outranks. */
static bool
have_same_key(const StampedTable *table, HeapTuple one, HeapTuple other)
{
	for (int i = 0; i < table->key->count; i++)
	{
		int position = table->key->positions[i];
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(table->relation), position);
		SaCell a = cell_of(table, one, position);
		SaCell b = cell_of(table, other, position);

		if (a.state != SA_PRESENT || b.state != SA_PRESENT ||
			!datumIsEqual(a.datum, b.datum, column->attbyval, column->attlen))
			return false;
	}
	return true;
}

/* A stamp that the statement gives is dropped, and only makes the trigger read the tombstone. */
static HeapTuple
stamp_row(const StampedTable *table, HeapTuple old_row, HeapTuple new_row)
{
	const char *floor = old_row ? stamp_of(table, old_row) : NULL;

	if (old_row == NULL || !have_same_key(table, old_row, new_row) ||
		sa_compare_stamps(stamp_of(table, new_row), floor) != 0)
	{
		const char *buried = sa_tombstone_read(tombstone_of(table, new_row));

		if (sa_compare_stamps(buried, floor) > 0)
			floor = buried;
	}

	int number = table->stamp_position + 1;
	Datum stamp = CStringGetTextDatum(sa_next_stamp(floor));
	bool is_null = false;

	return heap_modify_tuple_by_cols(new_row, RelationGetDescr(table->relation), 1, &number, &stamp,
									 &is_null);
}

/*
 * A nested statement can take a key again before the AFTER trigger has buried it. The clock alone
 * lifts its row above a stamp of the past, but for any other it must find the tombstone.
 */
static void
bury_if_ahead(const StampedTable *table, HeapTuple old_row, HeapTuple new_row)
{
	if (new_row && have_same_key(table, old_row, new_row))
		return;

	const char *stamp = stamp_of(table, old_row);

	if (sa_is_stamp_ahead(stamp))
		sa_tombstone_bury(tombstone_of(table, old_row), stamp);
}

/* Another trigger may have updated the row since. */
static ItemPointerData
latest_version(Relation relation, HeapTuple row)
{
	ItemPointerData tid = row->t_self;
	TableScanDesc scan = table_beginscan_tid(relation, SnapshotSelf);

	table_tuple_get_latest_tid(scan, &tid);
	table_endscan(scan);
	return tid;
}

/* As the table's owner, like the action of a foreign key: the caller may only have INSERT. */
static void
stamp_again(const StampedTable *table, HeapTuple row)
{
	Relation relation = table->relation;
	ItemPointerData tid = latest_version(relation, row);
	char *statement = psprintf(
		"UPDATE ONLY %s SET %s = NULL WHERE ctid OPERATOR(pg_catalog.=) $1",
		qualified_name(relation),
		quote_identifier(SPI_fname(RelationGetDescr(relation), table->stamp_position + 1)));
	Oid caller;
	int security_context;

	GetUserIdAndSecContext(&caller, &security_context);
	SetUserIdAndSecContext(relation->rd_rel->relowner,
						   security_context | SECURITY_LOCAL_USERID_CHANGE | SECURITY_NOFORCE_RLS);
	SPI_connect();
	if (SPI_execute_with_args(statement, 1, (Oid[]){TIDOID}, (Datum[]){PointerGetDatum(&tid)}, NULL,
							  false, 0) < 0)
		elog(ERROR, "could not execute \"%s\"", statement);
	SPI_finish();
	SetUserIdAndSecContext(caller, security_context);
}

static void
settle_keys(const StampedTable *table, HeapTuple old_row, HeapTuple new_row)
{
	if (old_row && new_row && have_same_key(table, old_row, new_row))
		return;
	if (old_row)
		sa_tombstone_bury(tombstone_of(table, old_row), stamp_of(table, old_row));
	if (new_row == NULL)
		return;

	/* A delete of this key may have come after the row got its stamp. */
	const char *buried = sa_tombstone_claim(tombstone_of(table, new_row));

	if (buried && sa_compare_stamps(stamp_of(table, new_row), buried) <= 0)
		stamp_again(table, new_row);
}

Datum
sa_sql_stamp_row(PG_FUNCTION_ARGS)
{
	const TriggerData *call = (TriggerData *) fcinfo->context;

	if (!CALLED_AS_TRIGGER(fcinfo) || !TRIGGER_FIRED_FOR_ROW(call->tg_event) ||
		call->tg_trigger->tgnargs != 1)
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("this function of streams_apply is private"),
				errhint("add_auto_cdr creates the triggers that call it."));

	bool is_insert = TRIGGER_FIRED_BY_INSERT(call->tg_event);
	HeapTuple old_row = is_insert ? NULL : call->tg_trigtuple;
	HeapTuple new_row = is_insert ? call->tg_trigtuple : call->tg_newtuple;

	if (sa_is_merging())
		return PointerGetDatum(new_row ? new_row : old_row);

	StampedTable table = describe_table(call);

	if (TRIGGER_FIRED_BEFORE(call->tg_event))
	{
		if (old_row)
			bury_if_ahead(&table, old_row, new_row);
		return PointerGetDatum(new_row ? stamp_row(&table, old_row, new_row) : old_row);
	}
	settle_keys(&table, old_row, new_row);
	return PointerGetDatum(NULL);
}
