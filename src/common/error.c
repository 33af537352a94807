/*
 * Capturing, describing and raising errors.
 */
#include "postgres.h"

#include "access/xact.h"
#include "lib/stringinfo.h"
#include "utils/resowner.h"

#include "common/error.h"

/* The server's ErrorData has no field to spare, so a stop is known by where it was raised. */
#define RAISER_OF_STOPS "sa_error_raise_stop"

static char *
copy_or_null(const char *text)
{
	return text ? pstrdup(text) : NULL;
}

SaError *
sa_error_make(int sqlstate, const char *message, const char *detail, const char *hint)
{
	SaError *error = palloc(sizeof(SaError));

	*error = (SaError){.sqlstate = sqlstate, .message = message, .detail = detail, .hint = hint};
	return error;
}

SaError *
sa_error_copy(const SaError *error, MemoryContext memory)
{
	if (error == NULL)
		return NULL;

	MemoryContext outer = MemoryContextSwitchTo(memory);
	SaError *copy = sa_error_make(error->sqlstate, pstrdup(error->message),
								  copy_or_null(error->detail), copy_or_null(error->hint));

	copy->context = copy_or_null(error->context);
	copy->schema_name = copy_or_null(error->schema_name);
	copy->table_name = copy_or_null(error->table_name);
	copy->constraint_name = copy_or_null(error->constraint_name);
	copy->must_stop = error->must_stop;
	copy->earlier = sa_error_copy(error->earlier, memory);
	MemoryContextSwitchTo(outer);
	return copy;
}

void
sa_error_add_aside(SaError *error, const SaError *aside)
{
	error->detail = psprintf("%s%sRecording this error failed with error %s: %s",
							 error->detail ? error->detail : "", error->detail ? "\n" : "",
							 unpack_sql_state(aside->sqlstate), aside->message);
}

SaError *
sa_error_capture(MemoryContext memory)
{
	MemoryContextSwitchTo(memory);

	const ErrorData *data = CopyErrorData();
	SaError *error = sa_error_make(data->sqlerrcode, data->message ? data->message : "",
								   data->detail, data->hint);

	error->context = data->context;
	error->schema_name = data->schema_name;
	error->table_name = data->table_name;
	error->constraint_name = data->constraint_name;
	error->must_stop = data->funcname != NULL && strcmp(data->funcname, RAISER_OF_STOPS) == 0;
	return error;
}

static char *
detail_with_earlier_errors(const SaError *error)
{
	StringInfoData detail;

	initStringInfo(&detail);
	if (error->detail)
		appendStringInfoString(&detail, error->detail);
	for (const SaError *earlier = error->earlier; earlier; earlier = earlier->earlier)
		appendStringInfo(&detail, "%sThis followed error %s: %s", detail.len > 0 ? "\n" : "",
						 unpack_sql_state(earlier->sqlstate), earlier->message);
	return detail.len > 0 ? detail.data : NULL;
}

static void
report(int level, const SaError *error, const char *message, const char *function)
{
	ErrorData data = {
		.elevel = level,
		.sqlerrcode = error->sqlstate,
		.message = unconstify(char *, message),
		.detail = detail_with_earlier_errors(error),
		.hint = unconstify(char *, error->hint),
		.context = unconstify(char *, error->context),
		.schema_name = unconstify(char *, error->schema_name),
		.table_name = unconstify(char *, error->table_name),
		.constraint_name = unconstify(char *, error->constraint_name),
		.filename = __FILE__,
		.lineno = __LINE__,
		.funcname = function,
	};
	ErrorContextCallback *callbacks = error_context_stack;

	/* A captured context is whole already. An ERROR's catcher restores the callbacks. */
	if (error->context)
		error_context_stack = NULL;
	ThrowErrorData(&data);
	error_context_stack = callbacks;
}

void
sa_error_raise(const SaError *error)
{
	report(ERROR, error, error->message, __func__);
	pg_unreachable();
}

void
sa_error_raise_stop(const SaError *error)
{
	report(ERROR, error, error->message, RAISER_OF_STOPS);
	pg_unreachable();
}

void
sa_error_log(const SaError *error, const char *headline)
{
	report(LOG, error,
		   psprintf("%s: %s (SQLSTATE %s)", headline, error->message,
					unpack_sql_state(error->sqlstate)),
		   __func__);
}

static void
append_stack(StringInfo stack, const SaError *error)
{
	if (error->earlier)
	{
		append_stack(stack, error->earlier);
		appendStringInfoString(stack, "\n\n");
	}
	appendStringInfo(stack, "ERROR %s: %s", unpack_sql_state(error->sqlstate), error->message);
	if (error->detail)
		appendStringInfo(stack, "\nDETAIL: %s", error->detail);
	if (error->hint)
		appendStringInfo(stack, "\nHINT: %s", error->hint);
	if (error->context)
		appendStringInfo(stack, "\nCONTEXT: %s", error->context);
}

char *
sa_error_stack(const SaError *error)
{
	StringInfoData stack;

	initStringInfo(&stack);
	append_stack(&stack, error);
	return stack.data;
}

bool
sa_is_passing_fault(int sqlstate)
{
	switch (ERRCODE_TO_CATEGORY(sqlstate))
	{
		case ERRCODE_CONNECTION_EXCEPTION:
		case ERRCODE_INSUFFICIENT_RESOURCES:
		case ERRCODE_OPERATOR_INTERVENTION:
			return true;
		case ERRCODE_TRANSACTION_ROLLBACK:
			return sqlstate != ERRCODE_T_R_INTEGRITY_CONSTRAINT_VIOLATION;
		default:
			return sqlstate == ERRCODE_LOCK_NOT_AVAILABLE ||
				   sqlstate == ERRCODE_FDW_UNABLE_TO_ESTABLISH_CONNECTION ||
				   sqlstate == ERRCODE_FDW_OUT_OF_MEMORY;
	}
}

int
sa_parse_sqlstate(const char *code)
{
	return MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4]);
}

SaError *
sa_guard(SaGuardedWork work, void *argument)
{
	MemoryContext memory = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	SaError *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(memory);
	PG_TRY();
	{
		error = work(argument);
		if (error == NULL)
			ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		error = sa_error_capture(memory);
		FlushErrorState();
	}
	PG_END_TRY();

	if (error != NULL)
		RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(memory);
	CurrentResourceOwner = owner;

	if (error != NULL && sa_is_passing_fault(error->sqlstate))
		sa_error_raise(error);
	return error;
}
