/*
 * Access to the extension's private tables.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "commands/sequence.h"
#include "executor/spi.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/pg_lsn.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "catalog/access.h"
#include "catalog/version.h"
#include "common/names.h"
#include "common/role.h"
#include "common/text_forms.h"

#define MAX_PARAMETERS 20

/* A plan made while the queue was empty must still be good when it is long. */
static const char *const query_options[][2] = {
	{"search_path", "pg_catalog, pg_temp"}, {"enable_seqscan", "off"}, {"jit", "off"}};

typedef struct KeptPlan
{
	const char *statement;
	SPIPlanPtr plan;
} KeptPlan;

Oid
sa_private_relation(const char *name)
{
	Oid relation = get_relname_relid(name, get_namespace_oid(SA_SCHEMA, false));

	if (!OidIsValid(relation))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation %s.%s does not exist", SA_SCHEMA, name),
				errhint("The extension has been dropped from this database."));
	return relation;
}

bool
sa_is_private_relation(Oid relation)
{
	return get_rel_namespace(relation) == get_namespace_oid(SA_SCHEMA, true) &&
		   OidIsValid(getExtensionOfObject(RelationRelationId, relation));
}

static Oid
extension_owner(void)
{
	Oid table = sa_private_relation("apply");
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(table));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", table);

	Oid owner = ((Form_pg_class) GETSTRUCT(tuple))->relowner;

	ReleaseSysCache(tuple);
	return owner;
}

static SPIPlanPtr
kept_plan(const char *statement, int parameter_count)
{
	static List *plans = NIL;
	Oid types[MAX_PARAMETERS];
	ListCell *cell;

	foreach(cell, plans)
	{
		const KeptPlan *kept = lfirst(cell);

		if (kept->statement == statement)
			return kept->plan;
	}
	for (int i = 0; i < parameter_count; i++)
		types[i] = TEXTOID;

	/* Left to choose, the server plans some of these anew for each entry of a long queue. */
	SPIPlanPtr plan =
		SPI_prepare_cursor(statement, parameter_count, types, CURSOR_OPT_GENERIC_PLAN);

	if (plan == NULL || SPI_keepplan(plan) != 0)
		elog(ERROR, "could not prepare \"%s\"", statement);

	MemoryContext outer = MemoryContextSwitchTo(TopMemoryContext);
	KeptPlan *kept = palloc(sizeof(KeptPlan));

	*kept = (KeptPlan){statement, plan};
	plans = lappend(plans, kept);
	MemoryContextSwitchTo(outer);
	return plan;
}

static List *
result_rows(MemoryContext memory)
{
	MemoryContext outer = MemoryContextSwitchTo(memory);
	List *rows = NIL;

	for (uint64 i = 0; SPI_tuptable && i < SPI_processed; i++)
	{
		TupleDesc descriptor = SPI_tuptable->tupdesc;
		char **row = palloc(descriptor->natts * sizeof(char *));

		for (int column = 0; column < descriptor->natts; column++)
			row[column] = SPI_getvalue(SPI_tuptable->vals[i], descriptor, column + 1);
		rows = lappend(rows, row);
	}
	MemoryContextSwitchTo(outer);
	return rows;
}

List *
sa_query_with(const char *statement, int parameter_count, const char *const *parameters)
{
	sa_require_same_version();

	MemoryContext memory = CurrentMemoryContext;
	SaRoleSwitch role_switch = sa_become(extension_owner());
	int pin = sa_pin_text_form(SA_FORM_STYLED);
	Datum values[MAX_PARAMETERS];
	char nulls[MAX_PARAMETERS];

	Assert(parameter_count <= MAX_PARAMETERS);
	for (size_t i = 0; i < lengthof(query_options); i++)
		set_config_option(query_options[i][0], query_options[i][1], PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	SPI_connect();
	for (int i = 0; i < parameter_count; i++)
	{
		values[i] = parameters[i] ? CStringGetTextDatum(parameters[i]) : (Datum) 0;
		nulls[i] = parameters[i] ? ' ' : 'n';
	}

	SPIPlanPtr plan = kept_plan(statement, parameter_count);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());

	PushActiveSnapshot(snapshot);
	if (SPI_execute_snapshot(plan, values, nulls, snapshot, InvalidSnapshot, false, true, 0) < 0)
		elog(ERROR, "could not execute \"%s\"", statement);

	List *rows = result_rows(memory);

	PopActiveSnapshot();
	UnregisterSnapshot(snapshot);
	SPI_finish();
	sa_unpin_text_form(pin);
	sa_revert(&role_switch);
	return rows;
}

char *
sa_int64_text(int64 number)
{
	return psprintf(INT64_FORMAT, number);
}

char *
sa_lsn_text(XLogRecPtr lsn)
{
	return psprintf("%X/%X", LSN_FORMAT_ARGS(lsn));
}

XLogRecPtr
sa_parse_lsn(const char *literal)
{
	return literal ? DatumGetLSN(DirectFunctionCall1(pg_lsn_in, CStringGetDatum(literal)))
				   : InvalidXLogRecPtr;
}

bool
sa_parse_bool(const char *literal)
{
	return literal[0] == 't';
}

List *
sa_parse_text_array(const char *literal)
{
	List *items = NIL;
	Datum *elements;
	bool *nulls;
	int count;

	if (literal == NULL)
		return NIL;

	int pin = sa_pin_text_form(SA_FORM_STYLED);
	Datum array = OidInputFunctionCall(F_ARRAY_IN, unconstify(char *, literal), TEXTOID, -1);

	sa_unpin_text_form(pin);
	deconstruct_array(DatumGetArrayTypeP(array), TEXTOID, -1, false, TYPALIGN_INT, &elements,
					  &nulls, &count);
	for (int i = 0; i < count; i++)
		items = lappend(items, nulls[i] ? NULL : TextDatumGetCString(elements[i]));
	return items;
}

int64
sa_next_id(const char *sequence_name)
{
	return nextval_internal(sa_private_relation(sequence_name), false);
}
