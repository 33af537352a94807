/*
 * Running DDL. The statement goes through ProcessUtility as one from a function would, so event
 * triggers and other extensions see it.
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "common/role.h"
#include "ddl/alterations.h"
#include "ddl/edit.h"
#include "ddl/run.h"
#include "write/deferred.h"

/* A capture in this database reads the statement from these two lines. */
static void
describe_statement(void *argument)
{
	const SaDdlRun *run = argument;
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(run->statement);
	}
	errcontext("SQL statement \"%s\"\nreplicated DDL", run->statement);
}

static void
set_option(const char *name, const char *value, int failure_level)
{
	set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, failure_level,
					  false);
}

/* Unless it is listed, the session's temporary schema comes first, and could hide the real table.
 */
static const char *
without_temporary_first(const char *search_path)
{
	Oid schema;
	Oid toast_schema;

	GetTempNamespaceState(&schema, &toast_schema);
	if (!OidIsValid(schema))
		return search_path;
	return psprintf("%s, pg_temp", search_path[0] ? search_path : "pg_catalog");
}

static void
adopt_settings(const List *settings)
{
	set_option("enable_seqscan", NULL, ERROR);
	set_option("client_min_messages", "warning", ERROR);
	for (int i = 0; i + 1 < list_length(settings); i += 2)
	{
		const char *name = list_nth(settings, i);
		const char *value = list_nth(settings, i + 1);

		/* This server may lack the source's locale, which matters to hardly any statement. */
		bool is_optional =
			strcmp(name, "lc_monetary") == 0 || strcmp(name, "default_text_search_config") == 0;

		if (strcmp(name, "search_path") == 0)
			value = without_temporary_first(value);
		set_option(name, value, is_optional ? DEBUG1 : ERROR);
	}
}

static RawStmt *
parse(const SaDdlRun *run)
{
	List *statements = pg_parse_query(run->statement);

	if (list_length(statements) != 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("ddl_text must be one statement, but has %d", list_length(statements)),
				errhint("Call execute_ddl once for each statement."));

	RawStmt *raw = linitial(statements);
	const char *tag = CreateCommandName(raw->stmt);

	if (run->expected_tag[0] != '\0' && strcmp(tag, run->expected_tag) != 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the source captured a statement %s with the text of a statement %s",
					   run->expected_tag, tag),
				errhint("Make the change here by hand, or have a DDL handler supply ddl_text."));
	return raw;
}

static void
process(const SaDdlRun *run, RawStmt *raw)
{
	CommandCounterIncrement();
	PushCopiedSnapshot(GetTransactionSnapshot());
	UpdateActiveSnapshotCommandId();

	List *queries = pg_analyze_and_rewrite_fixedparams(raw, run->statement, NULL, 0, NULL);

	if (list_length(queries) != 1 || linitial_node(Query, queries)->commandType != CMD_UTILITY ||
		IsA(raw->stmt, TransactionStmt))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("ddl_text is a statement %s, which is not DDL", CreateCommandName(raw->stmt)),
			errhint("A handler runs other statements itself."));
	ProcessUtility(linitial(pg_plan_queries(queries, run->statement, 0, NULL)), run->statement,
				   false, PROCESS_UTILITY_QUERY, NULL, NULL, None_Receiver, NULL);
	PopActiveSnapshot();
	CommandCounterIncrement();
}

/* This is how a parallel worker takes its leader's clock. The server asserts that it is one. */
static void
set_transaction_start(TimestampTz start)
{
	int worker_number = ParallelWorkerNumber;

	ParallelWorkerNumber = 0;
	SetParallelStartTimestamps(start, GetCurrentStatementStartTimestamp());
	ParallelWorkerNumber = worker_number;
}

/* now() in a partition's bound, and the literal 'now' anywhere, end as constants in the catalog. */
static void
process_at_source_time(const SaDdlRun *run, RawStmt *raw)
{
	TimestampTz own_start = GetCurrentTransactionStartTimestamp();

	set_transaction_start(run->now);
	PG_TRY();
	{
		process(run, raw);
	}
	PG_FINALLY();
	{
		set_transaction_start(own_start);
	}
	PG_END_TRY();
}

void
sa_run_ddl(SaDdlRun *run)
{
	ErrorContextCallback context = {error_context_stack, describe_statement, run};
	SaRoleSwitch role_switch = sa_become(run->role);

	sa_note_acting_role(run->role);
	error_context_stack = &context;
	adopt_settings(run->settings);
	run->statement =
		sa_edit_ddl(run->statement, parse(run)->stmt, run->replacements, run->session_user);

	RawStmt *raw = parse(run);

	if (IsA(raw->stmt, AlterTableStmt))
		sa_examine_alterations(run, castNode(AlterTableStmt, raw->stmt));
	process_at_source_time(run, raw);
	error_context_stack = context.previous;
	sa_revert(&role_switch);
}
