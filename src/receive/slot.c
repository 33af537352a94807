/*
 * Slots ignore ROLLBACK, so this file undoes and delays by hand.
 *
 * A new slot is temporary until just before the commit, so that even a crash leaves none behind.
 * That takes two slots for a moment; a source with only one to spare gets a permanent one at once.
 * A slot is dropped only after a flushed commit, when a failure can be no more than a warning.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "common/pending.h"
#include "receive/conninfo.h"
#include "receive/slot.h"
#include "receive/source.h"

/* A commit or an abort takes no interrupts, so its waits need a limit whatever the settings. */
#define CLEANUP_LIMIT_MS 10000

typedef struct SlotJob
{
	SaSourceLink link;
	const char *slot_name;
	const char *temporary_name; /* NULL if there is no such slot */
	bool may_exist;				/* we may have made slot_name, or are to drop it */
	bool is_busy;				/* the source has not answered the last command */
} SlotJob;

static void make_permanent(void *argument);
static void hang_up(void *argument);
static void remove_slots(void *argument);

static const SaPendingSteps creation = {
	.before_commit = make_permanent, .after_commit = hang_up, .on_rollback = remove_slots};
static const SaPendingSteps removal = {.after_commit = remove_slots, .on_rollback = hang_up};

static SlotJob *
start_job(const SaPendingSteps *steps, SaSourceLink *link, const char *slot_name)
{
	SlotJob job = {
		.link.connection = link->connection,
		.link.conninfo = MemoryContextStrdup(TopTransactionContext, link->conninfo),
		.link.apply_name = MemoryContextStrdup(TopTransactionContext, link->apply_name),
		.slot_name = MemoryContextStrdup(TopTransactionContext, slot_name),
	};
	SlotJob *scheduled = sa_pending_add(steps, sizeof(SlotJob));

	*scheduled = job;
	link->connection = NULL;
	ForceSyncCommit();
	return scheduled;
}

static void
hang_up(void *argument)
{
	SlotJob *job = argument;

	sa_disconnect(job->link.connection);
	job->link.connection = NULL;
}

/* Unless the source says no, a slot may be there, even if we never hear of it. */
static void
run_creation(SlotJob *job, const char *command, bool is_permanent)
{
	job->is_busy = true;
	job->may_exist = is_permanent;

	const SaError *error = sa_source_try(job->link.connection, command);

	job->is_busy = false;
	if (error == NULL)
		return;
	job->may_exist = false;
	sa_error_raise(error);
}

static void
make_permanent(void *argument)
{
	SlotJob *job = argument;
	ErrorContextCallback quiet = {.previous = error_context_stack, .callback = sa_hide_statement};

	if (job->temporary_name == NULL)
		return;
	error_context_stack = &quiet;
	run_creation(job,
				 psprintf("SELECT FROM pg_copy_logical_replication_slot('%s', %s, false)",
						  job->temporary_name, quote_literal_cstr(job->slot_name)),
				 true);
	sa_source_command(job->link.connection,
					  psprintf("DROP_REPLICATION_SLOT %s", job->temporary_name));
	job->temporary_name = NULL;
	error_context_stack = quiet.previous;
}

/* Merely hanging up would leave a busy walsender to finish its slot. */
static void
reconnect(SlotJob *job)
{
	int busy_pid = job->is_busy ? sa_connection_pid(job->link.connection) : 0;

	hang_up(job);
	job->link.connection = sa_connect(
		&(SaConnectRequest){job->link.apply_name, job->link.conninfo, true, CLEANUP_LIMIT_MS});
	job->is_busy = false;
	sa_source_command(job->link.connection,
					  psprintf("SELECT FROM pg_stat_activity WHERE CASE WHEN pid = %d AND"
							   " backend_type = 'walsender' AND pid <> pg_backend_pid()"
							   " THEN pg_terminate_backend(pid, 5000) END",
							   busy_pid));
}

static void
drop_if_exists(SaConnection *connection, const char *slot_name)
{
	const SaError *error =
		sa_source_try(connection, psprintf("DROP_REPLICATION_SLOT \"%s\"", slot_name));

	if (error != NULL && error->sqlstate != ERRCODE_UNDEFINED_OBJECT)
		sa_error_raise(error);
}

/* Returns the error's message, if any. Nothing here takes a resource that an abort would free. */
static const char *
try_removal(SlotJob *job, bool on_new_connection)
{
	MemoryContext context = CurrentMemoryContext;
	uint32 holdoff = InterruptHoldoffCount;
	const char *volatile failure = NULL;

	PG_TRY();
	{
		if (on_new_connection)
			reconnect(job);
		if (job->temporary_name != NULL)
			drop_if_exists(job->link.connection, job->temporary_name);
		if (job->may_exist)
			drop_if_exists(job->link.connection, job->slot_name);
	}
	PG_CATCH();
	{
		InterruptHoldoffCount = holdoff;
		MemoryContextSwitchTo(context);
		failure = CopyErrorData()->message;
		FlushErrorState();
	}
	PG_END_TRY();
	return failure;
}

static void
remove_slots(void *argument)
{
	SlotJob *job = argument;
	const char *failure = NULL;

	sa_connection_limit_time(job->link.connection, CLEANUP_LIMIT_MS);
	if (job->is_busy || try_removal(job, false) != NULL)
		failure = try_removal(job, true);
	hang_up(job);
	if (failure != NULL && job->may_exist)
		ereport(
			WARNING, errmsg("replication slot \"%s\" is left at the source", job->slot_name),
			errdetail("It could not be dropped: %s.", failure),
			errhint("Run SELECT pg_drop_replication_slot('%s') at the source.", job->slot_name));
}

static int
count_free_slots(SaConnection *connection)
{
	char **row = sa_source_row(connection,
							   "SELECT setting::int - (SELECT count(*) FROM pg_replication_slots),"
							   " setting FROM pg_settings WHERE name = 'max_replication_slots'",
							   2);
	int count = pg_strtoint32(row[0]);

	if (count <= 0)
		ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("the source has no free replication slot"),
				errdetail("All %s of max_replication_slots are taken.", row[1]),
				errhint("Drop an unused slot at the source, or raise max_replication_slots there "
						"and restart it."));
	return count;
}

XLogRecPtr
sa_create_source_slot(SaSourceLink *link, const char *slot_name)
{
	bool is_temporary = count_free_slots(link->connection) >= 2;
	SlotJob *job = start_job(&creation, link, slot_name);

	if (is_temporary)
	{
		uint32 random = pg_prng_uint32(&pg_global_prng_state);

		slot_name = job->temporary_name =
			MemoryContextStrdup(TopTransactionContext, psprintf("streams_apply_new_%08x", random));
	}
	run_creation(job,
				 psprintf("SELECT FROM pg_create_logical_replication_slot(%s, 'pgoutput', %s)",
						  quote_literal_cstr(slot_name), is_temporary ? "true" : "false"),
				 !is_temporary);

	job->is_busy = true;

	SaSourceSlot slot = sa_source_slot(job->link.connection, slot_name);

	job->is_busy = false;
	return slot.confirmed;
}

void
sa_drop_source_slot_at_commit(SaSourceLink *link, const char *slot_name)
{
	start_job(&removal, link, slot_name)->may_exist = true;
}

bool
sa_source_slot_is_doomed(const char *slot_name)
{
	List *jobs = sa_pending_arguments(&removal);
	ListCell *cell;

	foreach(cell, jobs)
		if (strcmp(((SlotJob *) lfirst(cell))->slot_name, slot_name) == 0)
			return true;
	return false;
}
