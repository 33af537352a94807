/*
 * Running deferred triggers with the right roles.
 *
 * The server offers no hook around a trigger, but it has one around any function call, and that
 * can put a wrapper in the function's place.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/trigger.h"
#include "fmgr.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "common/role.h"
#include "write/deferred.h"

/* No role has this OID, so it has the rights of PUBLIC. */
#define NOBODY ((Oid) 1)

static List *acting_roles = NIL;
static bool is_intercepting = false;
static bool is_left_to_commit = false;
static bool constraints_were_set;
static PGFunction intercepted_function;
static Oid intercepted_role; /* valid if the function is SECURITY DEFINER */

static needs_fmgr_hook_type next_needs_hook;
static fmgr_hook_type next_hook;

void
sa_note_acting_role(Oid role)
{
	if (!list_member_oid(acting_roles, role))
	{
		MemoryContext outer = MemoryContextSwitchTo(TopMemoryContext);

		acting_roles = lappend_oid(acting_roles, role);
		MemoryContextSwitchTo(outer);
	}
}

/* The acting role that all the others may become, so that none of them gains by it. */
static Oid
least_acting_role(void)
{
	ListCell *candidate;
	ListCell *other;

	foreach(candidate, acting_roles)
	{
		bool is_least = true;

		foreach(other, acting_roles)
			is_least = is_least && sa_may_become(lfirst_oid(other), lfirst_oid(candidate));
		if (is_least)
			return lfirst_oid(candidate);
	}
	return NOBODY;
}

static Oid
role_for_trigger_of(Oid owner)
{
	ListCell *cell;

	foreach(cell, acting_roles)
	{
		if (sa_may_become(lfirst_oid(cell), owner))
			return owner;
	}
	return least_acting_role();
}

static Datum
call_trigger_as_owner(PG_FUNCTION_ARGS)
{
	Oid owner = CALLED_AS_TRIGGER(fcinfo)
					? ((TriggerData *) fcinfo->context)->tg_relation->rd_rel->relowner
					: NOBODY;
	Oid role = OidIsValid(intercepted_role) ? intercepted_role : role_for_trigger_of(owner);
	SaRoleSwitch role_switch = sa_become(role);
	volatile Datum result = 0;

	fcinfo->flinfo->fn_addr = intercepted_function;
	is_intercepting = false;
	PG_TRY();
	{
		result = FunctionCallInvoke(fcinfo);
	}
	PG_FINALLY();
	{
		is_intercepting = true;
	}
	PG_END_TRY();
	sa_revert(&role_switch);
	return result;
}

/* The caller's own triggers cannot be told from those of its LCRs, so no role changes but down. */
static Datum
call_trigger_left_to_commit(PG_FUNCTION_ARGS)
{
	const TriggerData *event = CALLED_AS_TRIGGER(fcinfo) ? (TriggerData *) fcinfo->context : NULL;

	fcinfo->flinfo->fn_addr = intercepted_function;
	if (event == NULL || !event->tg_trigger->tgdeferrable)
		return FunctionCallInvoke(fcinfo);

	Oid owner = event->tg_relation->rd_rel->relowner;
	bool steps_down = !OidIsValid(intercepted_role) && sa_may_become(GetUserId(), owner);
	SaRoleSwitch role_switch = sa_become(steps_down ? owner : GetUserId());
	Datum result = FunctionCallInvoke(fcinfo);

	sa_revert(&role_switch);
	return result;
}

static bool
is_intercepted(Oid function)
{
	return (is_intercepting || is_left_to_commit) && get_func_rettype(function) == TRIGGEROID;
}

static bool
needs_call_hook(Oid function)
{
	return is_intercepted(function) || (next_needs_hook && next_needs_hook(function));
}

static bool
is_security_definer(Oid function)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);

	bool result = ((Form_pg_proc) GETSTRUCT(tuple))->prosecdef;

	ReleaseSysCache(tuple);
	return result;
}

static void
call_hook(FmgrHookEventType event, FmgrInfo *function, Datum *private_state)
{
	if (next_hook)
		next_hook(event, function, private_state);
	if (event == FHET_START && is_intercepted(function->fn_oid))
	{
		intercepted_role = is_security_definer(function->fn_oid) ? GetUserId() : InvalidOid;
		intercepted_function = function->fn_addr;
		function->fn_addr = is_intercepting ? call_trigger_as_owner : call_trigger_left_to_commit;
	}
}

void
sa_deferred_leave_to_commit(void)
{
	is_left_to_commit = true;
}

/* Deferred triggers have run before any of these events. */
static void
on_transaction_event(XactEvent event, void *argument)
{
	is_left_to_commit = false;
}

void
sa_deferred_init(void)
{
	RegisterXactCallback(on_transaction_event, NULL);
	next_needs_hook = needs_fmgr_hook;
	needs_fmgr_hook = needs_call_hook;
	next_hook = fmgr_hook;
	fmgr_hook = call_hook;
}

void
sa_with_triggers_as_owners(void (*work)(void *argument), void *argument)
{
	bool was_intercepting = is_intercepting;

	is_intercepting = true;
	PG_TRY();
	{
		work(argument);
	}
	PG_FINALLY();
	{
		is_intercepting = was_intercepting;
	}
	PG_END_TRY();
}

static void
set_all_constraints(bool deferred)
{
	constraints_were_set |= deferred;
	AfterTriggerSetState(&(ConstraintsSetStmt){.type = T_ConstraintsSetStmt, .deferred = deferred});
}

void
sa_run_pending_triggers(void)
{
	set_all_constraints(false);
	set_all_constraints(true);
}

void
sa_note_constraints_set(void)
{
	constraints_were_set = true;
}

/* A trigger can defer constraints again and then queue more, which must not be left pending. */
static void
run_pending_triggers(void *unused)
{
	do
	{
		constraints_were_set = false;
		set_all_constraints(false);
	} while (constraints_were_set);
	set_all_constraints(true);
}

void
sa_deferred_begin(void)
{
	list_free(acting_roles);
	acting_roles = NIL;
	set_all_constraints(true);
}

void
sa_deferred_check(void)
{
	/* The server's own constraint triggers pass no hook, and may evaluate index expressions. */
	SaRoleSwitch role_switch = sa_become(least_acting_role());

	sa_with_triggers_as_owners(run_pending_triggers, NULL);
	sa_revert(&role_switch);
}
