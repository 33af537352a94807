/*
 * Private SQL functions by which an administration call reaches a source: _connect first, then any
 * questions, and last at most one of _create_slot and _drop_slot_at_commit.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/pg_lsn.h"

#include "api/admin_call.h"
#include "receive/conninfo.h"
#include "receive/source.h"

PG_FUNCTION_INFO_V1(sa_sql_local_conninfo);
PG_FUNCTION_INFO_V1(sa_sql_connect);
PG_FUNCTION_INFO_V1(sa_sql_source_value);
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

static SaBookmark
bookmark_arguments(FunctionCallInfo fcinfo)
{
	return (SaBookmark){SA_GETARG_STRING(0), PG_GETARG_INT32(1), PG_GETARG_LSN(2)};
}

Datum
sa_sql_local_conninfo(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(sa_local_conninfo(PG_GETARG_OID(0))));
}

Datum
sa_sql_connect(PG_FUNCTION_ARGS)
{
	SaSourceLink *link = sa_admin_source_link();

	if (link->connection != NULL)
		elog(ERROR, "this call is connected already");

	/* The connection may be handed to the transaction. */
	MemoryContext previous = MemoryContextSwitchTo(TopTransactionContext);

	link->apply_name = SA_GETARG_STRING(0);
	link->conninfo = SA_GETARG_STRING(1);
	link->connection = sa_connect(&(SaConnectRequest){link->apply_name, link->conninfo, true});
	MemoryContextSwitchTo(previous);

	SaSourceIdentity source = sa_source_identify(link->connection);

	return sa_record_result(fcinfo,
							(const char *[]){source.system, psprintf("%u", source.timeline),
											 source.database, bool_text(source.is_this_cluster),
											 bool_text(source.is_this_database)});
}

Datum
sa_sql_source_value(PG_FUNCTION_ARGS)
{
	const char *value = sa_source_row(open_link()->connection, SA_GETARG_STRING(0), 1)[0];

	if (value == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(value));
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

Datum
sa_sql_source_divergence(PG_FUNCTION_ARGS)
{
	SaConnection *connection = open_link()->connection;
	SaSourceIdentity source = sa_source_identify(connection);
	SaBookmark bookmark = bookmark_arguments(fcinfo);
	const char *divergence = sa_source_divergence(connection, &source, &bookmark);

	if (divergence == NULL)
		PG_RETURN_NULL();
	PG_RETURN_TEXT_P(cstring_to_text(divergence));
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
	SaConnection *connection = open_link()->connection;
	SaSourceIdentity source = sa_source_identify(connection);
	SaBookmark bookmark = bookmark_arguments(fcinfo);

	sa_source_check_gap(connection, &source, SA_GETARG_STRING(3), &bookmark);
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
