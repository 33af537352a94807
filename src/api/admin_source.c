/*
 * Private SQL functions by which an administration call reaches a source: _connect first, then any
 * questions, and last at most one of _create_slot and _drop_slot_at_commit.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/pg_lsn.h"

#include "api/admin_call.h"
#include "catalog/access.h"
#include "receive/conninfo.h"
#include "receive/history.h"

PG_FUNCTION_INFO_V1(sa_sql_connect);
PG_FUNCTION_INFO_V1(sa_sql_connect_for_sql);
PG_FUNCTION_INFO_V1(sa_sql_given_conninfo);
PG_FUNCTION_INFO_V1(sa_sql_without_secrets);
PG_FUNCTION_INFO_V1(sa_sql_source_command);
PG_FUNCTION_INFO_V1(sa_sql_source_value);
PG_FUNCTION_INFO_V1(sa_sql_source_rows);
PG_FUNCTION_INFO_V1(sa_sql_source_slot);
PG_FUNCTION_INFO_V1(sa_sql_check_publication);
PG_FUNCTION_INFO_V1(sa_sql_source_divergence);
PG_FUNCTION_INFO_V1(sa_sql_source_fork_point);
PG_FUNCTION_INFO_V1(sa_sql_check_gap);
PG_FUNCTION_INFO_V1(sa_sql_create_slot);
PG_FUNCTION_INFO_V1(sa_sql_drop_slot_at_commit);

static SaSourceLink *
open_link(void)
{
	SaSourceLink *link = sa_admin_source_link();

	if (link->connection == NULL)
		elog(ERROR, "this call has no connection to a source");
	return link;
}

static const char *
bool_text(bool value)
{
	return value ? "true" : "false";
}

static const char *
lsn_text(XLogRecPtr lsn)
{
	return psprintf("%X/%X", LSN_FORMAT_ARGS(lsn));
}

static Datum
text_or_null(FunctionCallInfo fcinfo, const char *value)
{
	if (value == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(value));
}

static SaConnection *
connect_call(const SaConnectRequest *request)
{
	SaSourceLink *link = sa_admin_source_link();

	/* The connection may be handed to the transaction. */
	MemoryContext previous = MemoryContextSwitchTo(TopTransactionContext);

	sa_disconnect(link->connection);
	link->connection = NULL;
	link->apply_name = pstrdup(request->apply_name);
	link->conninfo = pstrdup(request->conninfo);
	link->connection = sa_connect(request);
	MemoryContextSwitchTo(previous);
	return link->connection;
}

/* An apply that is still being created has no row, and reaches this database as its creator. */
static const char *
source_conninfo(const char *apply_name)
{
	const char *given = sa_admin_given_conninfo()->source;

	if (given != NULL)
		return given;
	if (sa_query("SELECT FROM streams_apply.apply WHERE apply_name = $1", apply_name) == NIL)
		return sa_local_conninfo(sa_admin_caller());
	return sa_apply_conninfo(apply_name);
}

Datum
sa_sql_connect(PG_FUNCTION_ARGS)
{
	const char *apply_name = SA_GETARG_STRING(0);
	SaSourceIdentity source = sa_source_identify(connect_call(
		&(SaConnectRequest){apply_name, source_conninfo(apply_name), true, PG_GETARG_INT32(1)}));

	return sa_record_result(fcinfo,
							(const char *[]){source.system, psprintf("%u", source.timeline),
											 source.database, bool_text(source.is_this_cluster),
											 bool_text(source.is_this_database)});
}

static void
require_source_database(SaConnection *connection, const char *apply_name)
{
	char **reached = sa_source_row(
		connection, "SELECT system_identifier, current_database() FROM pg_control_system()", 2);
	char **wanted = linitial(sa_query(
		"SELECT source_system, source_database FROM streams_apply._apply WHERE apply_name = $1",
		apply_name));
	bool is_same_system = strtou64(reached[0], NULL, 10) == strtou64(wanted[0], NULL, 10);

	if (is_same_system && strcmp(reached[1], wanted[1]) == 0)
		return;
	sa_disconnect(connection);
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("admin_conninfo does not lead to the source of apply \"%s\"", apply_name),
			is_same_system
				? errdetail("It leads to database \"%s\", not \"%s\".", reached[1], wanted[1])
				: errdetail("It leads to another system."),
			errhint("Give the host, port and dbname that dba_apply.source shows."));
}

Datum
sa_sql_connect_for_sql(PG_FUNCTION_ARGS)
{
	const char *apply_name = SA_GETARG_STRING(0);
	const char *admin = sa_admin_given_conninfo()->admin;

	/* A connection string can log in with the server's own identity, password file and keys. */
	if (admin != NULL && !superuser_arg(sa_admin_caller()))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("only a superuser may give admin_conninfo"),
				errhint("Call this as a superuser, or leave out admin_conninfo."));

	SaConnection *connection = connect_call(
		&(SaConnectRequest){apply_name, admin != NULL ? admin : sa_apply_conninfo(apply_name)});

	if (admin != NULL)
		require_source_database(connection, apply_name);
	PG_RETURN_VOID();
}

Datum
sa_sql_given_conninfo(PG_FUNCTION_ARGS)
{
	return text_or_null(fcinfo, sa_admin_given_conninfo()->source);
}

Datum
sa_sql_without_secrets(PG_FUNCTION_ARGS)
{
	return text_or_null(fcinfo, sa_conninfo_without_secrets(SA_GETARG_STRING(0)));
}

Datum
sa_sql_source_command(PG_FUNCTION_ARGS)
{
	sa_source_command(open_link()->connection, SA_GETARG_STRING(0));
	PG_RETURN_VOID();
}

/* Runs the query in the first argument, with the array in the second bound to $1, $2 and so on. */
static List *
run_query(FunctionCallInfo fcinfo, int column_count)
{
	Datum *elements;
	bool *nulls;
	int count;

	deconstruct_array(PG_GETARG_ARRAYTYPE_P(1), TEXTOID, -1, false, TYPALIGN_INT, &elements, &nulls,
					  &count);

	const char **parameters = palloc(count * sizeof(char *));

	for (int i = 0; i < count; i++)
		parameters[i] = nulls[i] ? NULL : TextDatumGetCString(elements[i]);
	return sa_source_query_with(open_link()->connection, SA_GETARG_STRING(0), column_count, count,
								parameters);
}

Datum
sa_sql_source_value(PG_FUNCTION_ARGS)
{
	return text_or_null(fcinfo, sa_only_row(run_query(fcinfo, 1))[0]);
}

Datum
sa_sql_source_rows(PG_FUNCTION_ARGS)
{
	const ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	ListCell *cell;

	InitMaterializedSRF(fcinfo, MAT_SRF_USE_EXPECTED_DESC);

	AttInMetadata *inputs = TupleDescGetAttInMetadata(result->setDesc);
	List *rows = run_query(fcinfo, result->setDesc->natts);

	foreach(cell, rows)
		tuplestore_puttuple(result->setResult, BuildTupleFromCStrings(inputs, lfirst(cell)));
	return (Datum) 0;
}

Datum
sa_sql_source_slot(PG_FUNCTION_ARGS)
{
	const char *name = SA_GETARG_STRING(0);
	SaSourceSlot slot = sa_source_slot(open_link()->connection, name);

	if (slot.exists && sa_source_slot_is_doomed(name))
		slot.unfit = "is being dropped by this transaction";
	return sa_record_result(
		fcinfo, (const char *[]){bool_text(slot.exists), slot.unfit, bool_text(slot.invalidated),
								 bool_text(slot.failover),
								 slot.reader_pid ? psprintf("%d", slot.reader_pid) : NULL,
								 slot.confirmed ? lsn_text(slot.confirmed) : NULL});
}

Datum
sa_sql_check_publication(PG_FUNCTION_ARGS)
{
	sa_source_check_publications(open_link()->connection, list_make1(SA_GETARG_STRING(0)));
	PG_RETURN_VOID();
}

/* The arguments are the parts of a bookmark, and the slot's name. */
static SaGapCheck
gap_check_arguments(FunctionCallInfo fcinfo)
{
	const SaSourceLink *link = open_link();
	SaSourceIdentity *source = palloc(sizeof(SaSourceIdentity));
	SaBookmark *bookmark = palloc(sizeof(SaBookmark));

	*source = sa_source_identify(link->connection);
	*bookmark = (SaBookmark){SA_GETARG_STRING(0), PG_GETARG_INT32(1), PG_GETARG_LSN(2)};
	return (SaGapCheck){link->connection, source, link->apply_name, SA_GETARG_STRING(3), bookmark};
}

Datum
sa_sql_source_divergence(PG_FUNCTION_ARGS)
{
	SaGapCheck check = gap_check_arguments(fcinfo);

	return text_or_null(fcinfo, sa_source_divergence(&check));
}

Datum
sa_sql_source_fork_point(PG_FUNCTION_ARGS)
{
	PG_RETURN_LSN(
		sa_source_fork_point(open_link()->connection, PG_GETARG_INT32(0), PG_GETARG_INT32(1)));
}

Datum
sa_sql_check_gap(PG_FUNCTION_ARGS)
{
	SaGapCheck check = gap_check_arguments(fcinfo);

	sa_source_check_gap(&check);
	PG_RETURN_VOID();
}

Datum
sa_sql_create_slot(PG_FUNCTION_ARGS)
{
	PG_RETURN_LSN(sa_create_source_slot(open_link(), SA_GETARG_STRING(0)));
}

Datum
sa_sql_drop_slot_at_commit(PG_FUNCTION_ARGS)
{
	sa_drop_source_slot_at_commit(open_link(), SA_GETARG_STRING(0));
	PG_RETURN_VOID();
}
