/*
 * The way into the administration functions, which are written in PL/pgSQL.
 *
 * They need the extension owner's rights and must know who called, which SECURITY DEFINER would
 * hide. So each public function `name` is the C function here: it notes the caller, becomes the
 * owner with a safe search_path, and calls the private function `_name` with the same arguments.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/syscache.h"

#include "api/admin_call.h"
#include "catalog/version.h"
#include "common/role.h"
#include "receive/conninfo.h"

typedef struct AdminCall
{
	Oid role;
	const char *search_path;
	Datum schemas; /* name[] */
	SaSourceLink source;
	SaConnection *second_connection;
	SaGivenConninfo given;
} AdminCall;

static AdminCall *current_call = NULL;

PG_FUNCTION_INFO_V1(sa_sql_administer);
PG_FUNCTION_INFO_V1(sa_sql_administer_with_password);
PG_FUNCTION_INFO_V1(sa_sql_caller);
PG_FUNCTION_INFO_V1(sa_sql_caller_schemas);
PG_FUNCTION_INFO_V1(sa_sql_caller_search_path);
PG_FUNCTION_INFO_V1(sa_sql_may_become);

static AdminCall *
require_call(void)
{
	if (current_call == NULL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("this function of streams_apply is private"),
				errhint("Call the function whose name has no leading underscore."));
	return current_call;
}

SaSourceLink *
sa_admin_source_link(void)
{
	return &require_call()->source;
}

SaConnection **
sa_admin_second_connection(void)
{
	return &require_call()->second_connection;
}

const SaGivenConninfo *
sa_admin_given_conninfo(void)
{
	return &require_call()->given;
}

Oid
sa_admin_caller(void)
{
	return require_call()->role;
}

Datum
sa_record_result_with(FunctionCallInfo fcinfo, const char *const *values, int count)
{
	TupleDesc shape;

	if (get_call_result_type(fcinfo, NULL, &shape) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "function has no OUT parameters");

	char **columns = palloc0(shape->natts * sizeof(char *));

	memcpy(columns, values, Min(count, shape->natts) * sizeof(char *));
	return HeapTupleGetDatum(BuildTupleFromCStrings(TupleDescGetAttInMetadata(shape), columns));
}

/* While the versions differ, an apply can still be watched and stopped. */
static bool
works_in_any_version(const char *function_name)
{
	return strcmp(function_name, "_workers") == 0 || strcmp(function_name, "stop_apply") == 0;
}

static Oid
find_twin(Oid function, Oid *owner)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));

	if (tuple == NULL)
		elog(ERROR, "cache lookup failed for function %u", function);

	Form_pg_proc entry = (Form_pg_proc) GETSTRUCT(tuple);
	Oid twin = GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid,
							   CStringGetDatum(psprintf("_%s", NameStr(entry->proname))),
							   PointerGetDatum(&entry->proargtypes),
							   ObjectIdGetDatum(entry->pronamespace));

	if (!works_in_any_version(NameStr(entry->proname)))
		sa_require_same_version();
	if (!OidIsValid(twin))
		elog(ERROR, "function %s has no private twin", NameStr(entry->proname));
	*owner = entry->proowner;
	ReleaseSysCache(tuple);
	return twin;
}

/* Moves connection strings out of the twin's arguments. An empty text shows that one was given. */
static void
withhold_conninfo(Oid function, FunctionCallInfo fcinfo, SaGivenConninfo *given)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Oid *types;
	char **names;
	char *modes;

	(void) get_func_arg_info(tuple, &types, &names, &modes);
	ReleaseSysCache(tuple);
	for (int i = 0; names != NULL && i < fcinfo->nargs; i++)
	{
		if (PG_ARGISNULL(i))
			continue;
		if (strcmp(names[i], "source_conninfo") == 0)
			given->source = SA_GETARG_STRING(i);
		else if (strcmp(names[i], "admin_conninfo") == 0)
			given->admin = SA_GETARG_STRING(i);
		else
			continue;
		fcinfo->args[i].value = CStringGetTextDatum("");
	}
}

/* An abort restores the role and the search path. */
static Datum
call_twin_as_owner(FunctionCallInfo fcinfo)
{
	LOCAL_FCINFO(inner, FUNC_MAX_ARGS);
	FmgrInfo twin;
	Oid owner, caller;
	int security_context;

	fmgr_info(find_twin(fcinfo->flinfo->fn_oid, &owner), &twin);
	InitFunctionCallInfoData(*inner, &twin, fcinfo->nargs, DEFAULT_COLLATION_OID, NULL,
							 fcinfo->resultinfo);
	memcpy(inner->args, fcinfo->args, sizeof(NullableDatum) * fcinfo->nargs);
	withhold_conninfo(fcinfo->flinfo->fn_oid, inner, &current_call->given);

	GetUserIdAndSecContext(&caller, &security_context);
	SetUserIdAndSecContext(owner, security_context | SECURITY_LOCAL_USERID_CHANGE);

	int nest_level = NewGUCNestLevel();

	(void) set_config_option("search_path", "pg_catalog, pg_temp", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);

	Datum result = FunctionCallInvoke(inner);

	AtEOXact_GUC(true, nest_level);
	SetUserIdAndSecContext(caller, security_context);
	fcinfo->isnull = inner->isnull;
	return result;
}

static void
end_call(AdminCall *outer)
{
	SaConnection *connection = current_call->source.connection;

	sa_disconnect(current_call->second_connection);
	current_call = outer;
	if (connection != NULL)
		sa_disconnect(connection);
}

/* The call stack of our own PL/pgSQL would bury the message. Raising anew adds the caller's. */
static void
rethrow_without_private_frames(void)
{
	if (geterrcode() == ERRCODE_INTERNAL_ERROR)
		PG_RE_THROW();

	ErrorData *error = CopyErrorData();

	FlushErrorState();
	error->context = NULL;
	ThrowErrorData(error);
}

Datum
sa_sql_administer(PG_FUNCTION_ARGS)
{
	AdminCall *outer = current_call;
	AdminCall *call = palloc(sizeof(AdminCall));
	MemoryContext context = CurrentMemoryContext;
	volatile Datum result = 0;

	*call = (AdminCall){
		.role = GetUserId(),
		.search_path = pstrdup(namespace_search_path),
		.schemas = DirectFunctionCall1(current_schemas, BoolGetDatum(false)),
	};
	current_call = call;
	PG_TRY();
	{
		result = call_twin_as_owner(fcinfo);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		end_call(outer);
		rethrow_without_private_frames();
	}
	PG_END_TRY();
	end_call(outer);
	return result;
}

/* Outer contexts are cut off too, since they quote the statements that led here. */
Datum
sa_sql_administer_with_password(PG_FUNCTION_ARGS)
{
	ErrorContextCallback *outer = error_context_stack;
	ErrorContextCallback quiet = {.callback = sa_hide_statement};

	error_context_stack = &quiet;

	Datum result = sa_sql_administer(fcinfo);

	error_context_stack = outer;
	return result;
}

Datum
sa_sql_caller(PG_FUNCTION_ARGS)
{
	PG_RETURN_OID(require_call()->role);
}

Datum
sa_sql_caller_schemas(PG_FUNCTION_ARGS)
{
	PG_RETURN_DATUM(require_call()->schemas);
}

Datum
sa_sql_caller_search_path(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(require_call()->search_path));
}

Datum
sa_sql_may_become(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(sa_may_become(PG_GETARG_OID(0), PG_GETARG_OID(1)));
}
