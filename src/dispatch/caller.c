/*
 * Retries and dispatch_lcr: the same path as the worker's, with the verdict going to the caller.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "change/lcr.h"
#include "common/role.h"
#include "dispatch/caller.h"
#include "dispatch/handler.h"
#include "dispatch/session_guard.h"
#include "dispatch/retry_origin.h"
#include "dispatch/transaction.h"
#include "queue/entries.h"
#include "queue/give_up.h"
#include "queue/keys.h"
#include "queue/waits.h"
#include "write/binding.h"
#include "write/deferred.h"

/* An apply that a call has met. */
typedef struct RetriedApply
{
	SaSettings *settings;
	SaTally tally;
} RetriedApply;

typedef struct Retries
{
	const SaRetryOptions *options;
	MemoryContext memory;
	List *applies; /* of RetriedApply */
	SaScope scope;
} Retries;

/* An entry's changes as the mending function leaves them. */
typedef struct MendedSource
{
	SaChangeSource source;
	SaChangeSource *stored;
	SaScope *scope;
	SaRoutine *mender;
	bool has_left_out;
} MendedSource;

typedef struct SingleSource
{
	SaChangeSource source;
	Datum lcr;
	bool is_spent;
} SingleSource;

/* A mending function is for rows. Returns 0 to leave the change out. */
static Datum
mend(const MendedSource *mended, const SaChange *stored)
{
	return stored->command == SA_DDL ? stored->lcr
									 : sa_call_mender(mended->scope, mended->mender, stored->lcr);
}

static bool
next_mended(SaChangeSource *source, SaChange *change)
{
	MendedSource *mended = (MendedSource *) source;
	SaScope *scope = mended->scope;
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "mended change", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	SaChange stored;
	Datum lcr = 0;

	while (mended->stored->next(mended->stored, &stored) && (lcr = mend(mended, &stored)) == 0)
	{
		CHECK_FOR_INTERRUPTS();
		sa_tally_count(scope->tally, sa_shape_settings(scope->settings, stored.shape),
					   SA_COUNT_IGNORED);
		mended->has_left_out = true;
		MemoryContextReset(memory);
	}
	MemoryContextSwitchTo(outer);
	if (lcr == 0)
		return false;
	if (stored.command == SA_DDL)
		*change = stored;
	else
		sa_change_from_lcr(lcr, change);
	change->message_number = stored.message_number;
	change->truncate_continues = stored.truncate_continues;
	change->is_edited = stored.is_edited || !datum_image_eq(lcr, stored.lcr, false, -1);
	return true;
}

static void
mark_mended(SaChangeSource *source)
{
	SaChangeSource *stored = ((MendedSource *) source)->stored;

	stored->mark(stored);
}

static void
rewind_mended(SaChangeSource *source, SaRewindPoint point)
{
	SaChangeSource *stored = ((MendedSource *) source)->stored;

	stored->rewind(stored, point);
}

static RetriedApply *
retried_apply(Retries *retries, const char *apply_name)
{
	ListCell *cell;

	foreach(cell, retries->applies)
	{
		RetriedApply *apply = lfirst(cell);

		if (strcmp(apply->settings->apply_name, apply_name) == 0)
			return apply;
	}

	MemoryContext outer = MemoryContextSwitchTo(retries->memory);
	RetriedApply *apply = palloc0(sizeof(RetriedApply));

	apply->settings = sa_settings_get(apply_name);
	sa_require_administrator(apply->settings);
	retries->applies = lappend(retries->applies, apply);
	MemoryContextSwitchTo(outer);
	return apply;
}

/* Nothing is restored between applies, since changing session_replication_role discards plans. */
static void
enter_apply(Retries *retries, const char *apply_name)
{
	RetriedApply *apply = retried_apply(retries, apply_name);

	if (retries->scope.settings == apply->settings)
		return;
	retries->scope.settings = apply->settings;
	retries->scope.tally = &apply->tally;
	retries->scope.acting_role = apply->settings->apply_user;
	sa_set_apply_environment(apply->settings, GUC_ACTION_SAVE);
	sa_mark_retried_changes(apply->settings->origin_name);
}

static void
leave_applies(const Retries *retries)
{
	ListCell *cell;

	foreach(cell, retries->applies)
	{
		RetriedApply *apply = lfirst(cell);

		sa_tally_store(&apply->tally, apply->settings->apply_name);
		retries->options->on_queue_changed(apply->settings->apply_name);
	}
	if (retries->applies != NIL)
		sa_mark_retried_changes(NULL);
}

static void
keep_queued(const SaSettings *settings, const SaQueueEntry *entry, const SaVerdict *verdict)
{
	sa_queue_record_failure(entry,
							(SaQueueReason){verdict->kind == SA_HELD, verdict->error,
											verdict->message_number, verdict->conflict_type});
	sa_record_hold(settings, &verdict->hold, entry->id);

	/* The blocker may leave before this commits, and the worker would then miss its follower. */
	if (verdict->hold.blocker != 0)
		sa_waits_recheck_followers(settings->apply_name, verdict->hold.blocker);
}

static SaError *
retry_entry(Retries *retries, SaQueueEntry *entry)
{
	SaScope *scope = &retries->scope;

	sa_align_entry(scope->settings, entry->id);

	int64 blocker = sa_keys_find_blocker(entry->id);

	if (blocker != 0)
		return sa_held_error(blocker, NULL);

	MendedSource mended = {{next_mended, mark_mended, rewind_mended, entry->source.transaction},
						   &entry->source,
						   scope,
						   retries->options->mender};

	scope->queue_position = entry->id;

	SaVerdict verdict = sa_apply_guarded(scope, mended.mender ? &mended.source : &entry->source);

	if (verdict.kind == SA_APPLIED)
	{
		sa_queue_remove(entry);
		sa_note_retry_applied();
		if (mended.has_left_out)
			sa_log_intervention(
				GetUserId(), scope->settings->apply_name,
				psprintf("has left out changes while executing queued transaction " INT64_FORMAT,
						 entry->id));
	}
	else if (retries->options->report)
		keep_queued(scope->settings, entry, &verdict);
	return verdict.error;
}

static int
retry_each(const SaIds *ids, const SaRetryOptions *options)
{
	MemoryContext memory = CurrentMemoryContext;
	MemoryContext entry_memory = AllocSetContextCreate(memory, "retry", ALLOCSET_DEFAULT_SIZES);
	Retries retries = {.options = options, .memory = memory};
	int guc_nest_level = NewGUCNestLevel();
	int count = 0;

	retries.scope = (SaScope){
		.fetch = options->fetch,
		.row_memory = AllocSetContextCreate(memory, "retried change", ALLOCSET_DEFAULT_SIZES)};
	MemoryContextSwitchTo(entry_memory);
	for (int i = 0; i < ids->count; i++)
	{
		MemoryContextReset(entry_memory);

		SaQueueEntry *entry = sa_queue_lock(ids->ids[i], true);

		if (entry == NULL)
			continue;
		enter_apply(&retries, entry->source.transaction.apply_name);

		const SaError *error = retry_entry(&retries, entry);

		if (options->report)
			options->report(entry->id, error, options->argument);
		else if (error)
			sa_error_raise(error);
		count++;

		/* None is pending, but only outside a savepoint does this free those that have run. */
		sa_run_pending_triggers();
	}
	leave_applies(&retries);
	AtEOXact_GUC(false, guc_nest_level);
	MemoryContextSwitchTo(memory);
	return count;
}

int
sa_retry_entries(const SaIds *ids, const SaRetryOptions *options)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "retries", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	volatile int count = 0;

	if (sa_current_scope != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot retry a queued transaction while a change is being applied"),
				errhint("Retry from a session, not from a handler or a trigger."));
	if (ids->count > 0)
		sa_run_pending_triggers();
	sa_retry_call_begin();
	PG_TRY();
	{
		const List *temporary_objects = sa_temporary_objects();

		count = retry_each(ids, options);
		CommandCounterIncrement();
		sa_drop_new_temporary_objects(temporary_objects);
	}
	PG_CATCH();
	{
		/* The session's settings still hold the counts of the call's tallies. */
		sa_settings_invalidate();
		sa_retry_call_end();
		PG_RE_THROW();
	}
	PG_END_TRY();
	sa_retry_call_end();
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
	return count;
}

static bool
next_single(SaChangeSource *source, SaChange *change)
{
	SingleSource *single = (SingleSource *) source;

	if (single->is_spent)
		return false;
	sa_change_from_lcr(single->lcr, change);
	single->is_spent = true;
	return true;
}

static void
mark_single(SaChangeSource *source)
{
}

/* One change is never part of a run, so nothing goes back to a mark. */
static void
rewind_single(SaChangeSource *source, SaRewindPoint point)
{
	((SingleSource *) source)->is_spent = false;
}

/* Handlers see the apply that the LCR is dispatched for. */
static Datum
with_apply_name(Datum lcr, const char *apply_name)
{
	SaLcrFields fields;

	sa_lcr_deform(lcr, &fields);
	fields.values[SA_LCR_APPLY_NAME] = CStringGetTextDatum(apply_name);
	fields.nulls[SA_LCR_APPLY_NAME] = false;
	return sa_lcr_form(&fields);
}

/* Beforehand, since the refusal is meant for the caller and not for an error handler. */
static void
require_first_role(SaScope *scope, const SaChange *change)
{
	const SaShape *shape = change->shape;
	const SaTableSettings *settings = sa_table_settings(scope->settings, shape->owner, shape->name);
	const SaRoutine *handler = settings->dml_handlers[change->command];

	if (handler)
	{
		sa_check_dml_handler(scope, handler);
		return;
	}
	if (settings->skips_write)
		return;

	HeapTuple table =
		SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(sa_find_table(shape->owner, shape->name)));

	if (HeapTupleIsValid(table))
		sa_require_membership(scope->acting_role, ((Form_pg_class) GETSTRUCT(table))->relowner,
							  psprintf("table %s", sa_shape_table_name(shape)));
}

void
sa_dispatch_lcr(Datum lcr, const char *apply_name)
{
	SaChange change;

	sa_change_from_lcr(apply_name ? with_apply_name(lcr, apply_name) : lcr, &change);

	SaSettings *settings = sa_settings_for_caller(change.transaction->apply_name);
	Oid caller = GetUserId();
	SaScope scope = {
		.settings = settings,
		.acting_role = settings->apply_name && sa_may_become(caller, settings->apply_user)
						   ? settings->apply_user
						   : caller,
		.row_memory = AllocSetContextCreate(CurrentMemoryContext, "dispatched change",
											ALLOCSET_DEFAULT_SIZES),
	};
	SingleSource single = {{next_single, mark_single, rewind_single, *change.transaction},
						   change.lcr};

	Assert(change.transaction->kind == SA_DIRECT_CALL || change.transaction->kind == SA_TABLE_COPY);
	require_first_role(&scope, &change);
	if (sa_current_scope == NULL)
		sa_run_pending_triggers();

	const List *temporary_objects = sa_temporary_objects();
	int guc_nest_level = NewGUCNestLevel();

	sa_set_apply_environment(settings, GUC_ACTION_SAVE);

	SaVerdict verdict = sa_apply_carefully(&scope, &single.source);

	if (verdict.kind != SA_APPLIED)
		sa_error_raise(verdict.error);
	AtEOXact_GUC(false, guc_nest_level);
	if (sa_current_scope == NULL)
		sa_drop_new_temporary_objects(temporary_objects);
	MemoryContextDelete(scope.row_memory);
}
