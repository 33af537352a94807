/*
 * Dispatching DDL. What a statement comes to here is decided in sql/api/49_ddl_*.sql, and the
 * values pass to and from those functions as text.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/syscache.h"

#include "catalog/access.h"
#include "change/ddl.h"
#include "change/lcr.h"
#include "common/text_forms.h"
#include "dispatch/ddl.h"
#include "mapping/route_ddl.h"
#include "write/deferred.h"
#include "write/insert_buffer.h"

typedef struct DdlDispatch
{
	SaScope *scope;
	SaChange *change;
	bool is_left_out;
} DdlDispatch;

static SaFetchDefinitions fetch_definitions;

void
sa_ddl_init(SaFetchDefinitions fetch)
{
	fetch_definitions = fetch;
}

static char *
record_text(Datum record)
{
	return OidOutputFunctionCall(F_RECORD_OUT, record);
}

static Datum
ddl_lcr_from_text(const char *text)
{
	Oid type = GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum("ddl_lcr"),
							   ObjectIdGetDatum(get_namespace_oid(SA_SCHEMA, false)));

	return OidInputFunctionCall(F_RECORD_IN, unconstify(char *, text), type, -1);
}

static void
execute(const char *ddl_lcr, Oid caller)
{
	sa_query("SELECT streams_apply._apply_ddl($1::streams_apply.ddl_lcr, $2::oid)", ddl_lcr,
			 sa_int64_text(caller));
	CommandCounterIncrement();
}

/*
 * The server refuses to alter a table that has deferred triggers pending. The source had none by
 * then, but a SET CONSTRAINTS there is not replicated.
 */
static void
run_triggers_pending_on(const SaChange *change)
{
	List *tables = sa_ddl_tables(change);
	ListCell *cell;

	foreach(cell, tables)
	{
		const SaShape *table = lfirst(cell);

		if (AfterTriggerPendingOnRel(sa_find_table(table->owner, table->name)))
			sa_deferred_check();
	}
}

static SaError *
handle_or_execute(void *argument)
{
	DdlDispatch *dispatch = argument;
	SaScope *scope = dispatch->scope;
	const SaSettingRow *handler = sa_winning_row(scope->settings->rows, "DDL handler");

	sa_buffer_flush();

	int pin = sa_pin_text_form(SA_FORM_STYLED);
	char **row = linitial(sa_query("SELECT streams_apply._ddl_to_apply($1::streams_apply.lcr)",
								   record_text(sa_change_lcr(dispatch->change))));
	Datum ddl_lcr = row[0] && handler ? ddl_lcr_from_text(row[0]) : (Datum) 0;

	sa_unpin_text_form(pin);
	dispatch->is_left_out = row[0] == NULL;
	if (dispatch->is_left_out)
		return NULL;
	run_triggers_pending_on(dispatch->change);
	if (handler)
		sa_call_ddl_handler(scope, linitial(handler->arguments), lsecond(handler->arguments),
							ddl_lcr);
	else
		execute(row[0], scope->acting_role);
	sa_settings_follow_ddl(scope->settings);
	return NULL;
}

SaVerdict
sa_dispatch_ddl(SaScope *scope, SaChange *change, bool is_careful)
{
	DdlDispatch dispatch = {scope, change};
	SaError *error =
		is_careful ? sa_guard(handle_or_execute, &dispatch) : handle_or_execute(&dispatch);

	if (scope->passing_fault)
		sa_error_raise(scope->passing_fault);
	scope->is_left_out = dispatch.is_left_out;
	scope->outcome = 0; /* DDL is not counted, and resolves no failure. */
	if (error == NULL)
		return (SaVerdict){SA_APPLIED};

	SaVerdict verdict = sa_judge_transaction_error(scope, error);

	verdict.message_number = change->message_number;
	return verdict;
}

static bool
has_handlers_for_all(const SaTableSettings *table)
{
	return table->skips_write || (table->dml_handlers[SA_INSERT] &&
								  table->dml_handlers[SA_UPDATE] && table->dml_handlers[SA_DELETE]);
}

void
sa_create_missing_table(SaScope *scope, const SaChange *row)
{
	const SaShape *shape = row->shape;
	SaSettings *settings = scope->settings;

	if (!settings->replicates_ddl || scope->is_ahead ||
		scope->transaction->kind == SA_DIRECT_CALL || row->is_edited ||
		shape->source_name == NULL || OidIsValid(sa_find_table(shape->owner, shape->name)) ||
		has_handlers_for_all(sa_shape_settings(settings, row->shape)))
		return;

	List *definitions =
		fetch_definitions(settings->apply_name, shape->source_owner, shape->source_name);
	ListCell *cell;

	foreach(cell, definitions)
	{
		SaChange ddl = {.command = SA_DDL,
						.transaction = scope->transaction,
						.message_number = row->message_number,
						.scn = row->scn,
						.ddl = lfirst(cell)};

		if (sa_route_ddl(settings, PG_UINT64_MAX, &ddl))
			handle_or_execute(&(DdlDispatch){scope, &ddl});
	}
}

void
sa_execute_ddl(Datum ddl_lcr)
{
	HeapTupleHeader fields = DatumGetHeapTupleHeader(ddl_lcr);
	bool has_no_apply;
	Datum apply_name = GetAttributeByName(fields, "apply_name", &has_no_apply);

	if (!has_no_apply)
		(void) sa_settings_for_caller(TextDatumGetCString(apply_name));
	sa_buffer_flush();

	int pin = sa_pin_text_form(SA_FORM_STYLED);

	execute(record_text(PointerGetDatum(fields)), GetUserId());
	sa_unpin_text_form(pin);
}
