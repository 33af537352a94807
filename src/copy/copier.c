/*
 * Finding work, getting a snapshot for it, and recovering from errors.
 *
 * A round reads which tables are scheduled, and only then takes a snapshot. So the stream has
 * parked every change of theirs that the snapshot lacks. No row is written until the stream has
 * passed the snapshot. So a copy is never ahead of the apply's position, nor of the source's
 * failover standbys, for which the stream waits.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "utils/backend_status.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "apply/environment.h"
#include "catalog/access.h"
#include "common/wait.h"
#include "copy/copier.h"
#include "copy/schema.h"
#include "copy/table.h"
#include "launcher/control.h"
#include "launcher/helpers.h"

#define FIRST_DELAY_MS 50
#define QUIET_DELAY_MS 200
#define MIN_POLL_MS 2
#define MAX_POLL_MS 20

/* A snapshot keeps VACUUM back at the source, so a round that has taken this long ends. */
#define MAX_ROUND_MS 60000

/* DDL at the source can make pg_dump fail, and then a new snapshot cures it. */
#define DUMP_ATTEMPTS 3

typedef struct Round
{
	MemoryContext memory; /* NULL between rounds */
	bool reads_schema;
	List *requests;			   /* rows of schema, table and request */
	SaPublishedTable **tables; /* for each request */
	int next;
	List *publications;
	SaSnapshot *snapshot;
	uint64 ticket;
	int polls;
	TimestampTz passed_at; /* when the stream was seen past the snapshot, or 0 */
	bool has_copied;
} Round;

struct SaCopier
{
	SaApplier *applier;
	Round round;
	SaCopyRequest request;
	const SaCopyRequest *claimed; /* that request, or NULL */
	TimestampTz retry_time;
	int delay_ms;
	int failed_dumps;
	int fault_sqlstate; /* of the fault that is being reported, or 0 */
};

SaCopier *
sa_copier_create(SaApplier *applier)
{
	SaCopier *copier = MemoryContextAllocZero(applier->memory, sizeof(SaCopier));

	copier->applier = applier;
	return copier;
}

static void
end_round(SaCopier *copier)
{
	if (copier->round.memory == NULL)
		return;
	MemoryContextDelete(copier->round.memory);
	sa_report_wait(NULL);
	copier->round = (Round){0};
}

/* The first new try comes at once, since it is often only the snapshot that was outdated. */
static void
back_off(SaCopier *copier)
{
	end_round(copier);
	copier->retry_time = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), copier->delay_ms);
	copier->delay_ms = Min(Max(2 * copier->delay_ms, FIRST_DELAY_MS), wal_retrieve_retry_interval);
}

static void
note_progress(SaCopier *copier)
{
	if (copier->fault_sqlstate != 0)
		sa_report_fault(0, NULL);
	copier->fault_sqlstate = 0;
	copier->delay_ms = 0;
	sa_wake_worker();
}

/* A table that is copied alone is left to the process that has the one before it. */
static List *
scheduled_requests(const char *apply_name)
{
	return sa_query(
		"SELECT source_owner, source_name, request_id FROM streams_apply.table_copy"
		" WHERE apply_name = $1 AND request_id IS NOT NULL AND copy_order >= 0"
		"  AND worker_pid IS NULL AND NOT has_failed AND (copy_order = 0 OR NOT EXISTS ("
		"   SELECT FROM streams_apply.table_copy WHERE apply_name = $1"
		"    AND request_id IS NOT NULL AND copy_order > 0 AND worker_pid IS NOT NULL))"
		" ORDER BY copy_order, 1, 2",
		apply_name);
}

static SaCopierState
find_work(SaCopier *copier)
{
	SaApplier *applier = copier->applier;
	Round *round = &copier->round;

	round->memory =
		AllocSetContextCreate(applier->memory, "round of copies", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(round->memory);
	sa_begin_local();

	char **apply = linitial(sa_query("SELECT publication_names, streams_apply._schema_work($1)"
									 " FROM streams_apply.apply WHERE apply_name = $1",
									 applier->apply_name));
	bool has_steps = apply[1] && strcmp(apply[1], "steps") == 0;

	round->publications = sa_parse_text_array(apply[0]);
	round->reads_schema = apply[1] && !has_steps;
	round->requests = apply[1] ? NIL : scheduled_requests(applier->apply_name);
	if (round->reads_schema || round->requests != NIL)
		round->snapshot = sa_snapshot_start(applier->apply_name);
	sa_commit_local();
	if (round->snapshot)
		return SA_COPIER_WORKING;

	MemoryContextSwitchTo(applier->transaction_memory);
	end_round(copier);
	if (has_steps)
	{
		sa_begin_applying(applier);
		sa_run_schema_steps(applier->apply_name);
		sa_state_commit_beside(applier);
	}
	note_progress(copier);
	return has_steps ? SA_COPIER_WORKING : SA_COPIER_DONE;
}

static void
read_schema(SaCopier *copier)
{
	SaApplier *applier = copier->applier;
	SaSchemaDump dump = sa_dump_schema(applier->apply_name, copier->round.snapshot);

	sa_begin_applying(applier);
	(void) sa_store_schema(applier->apply_name, copier->round.snapshot, &dump);
	sa_state_commit_beside(applier);
	end_round(copier);
	note_progress(copier);
}

/* A ticket makes the worker store its position as soon as it has caught up with the present. */
static bool
has_stream_passed(SaCopier *copier)
{
	const char *apply_name = copier->applier->apply_name;
	Round *round = &copier->round;
	const SaSourceIdentity *source = &round->snapshot->source;

	if (round->ticket == 0)
		round->ticket = sa_draw_ticket();
	if (sa_present_ticket(apply_name, round->ticket))
		round->ticket = 0;
	sa_begin_local();

	char **state = linitial(sa_query("SELECT applied_scn, source_system, source_timeline"
									 " FROM streams_apply.apply_state WHERE apply_name = $1",
									 apply_name));

	sa_commit_local();
	if (strcmp(state[1], source->system) != 0 || pg_strtoint64(state[2]) > source->timeline)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the copy has reached another server than the stream has"));

	bool has_passed = sa_parse_lsn(state[0]) >= round->snapshot->scn;

	sa_report_wait(has_passed ? NULL : "the stream to reach the snapshot of a copy");
	return has_passed;
}

static void
warn_of_replicated_rows(const SaCopier *copier)
{
	if (copier->applier->settings->local_origin_only &&
		sa_source_query(copier->round.snapshot->connection,
						"SELECT '' FROM pg_replication_origin LIMIT 1", 1) != NIL)
		ereport(
			WARNING,
			errmsg("apply \"%s\" has origin = none, but its copy may hold rows that replication "
				   "wrote at the source",
				   copier->applier->apply_name),
			errhint("Stored rows have no origin. Copy in one direction only."));
}

static void
start_copying(SaCopier *copier)
{
	Round *round = &copier->round;
	MemoryContext outer = MemoryContextSwitchTo(round->memory);
	List *owners = NIL;
	List *names = NIL;
	ListCell *cell;

	/* The stream waits for the leader, and a lock's holder may be waiting for the stream. */
	if (copier->applier->is_leader)
		sa_source_command(round->snapshot->connection, "SET lock_timeout = 200");
	foreach(cell, round->requests)
	{
		owners = lappend(owners, ((char **) lfirst(cell))[0]);
		names = lappend(names, ((char **) lfirst(cell))[1]);
	}
	round->tables =
		sa_published_tables(round->snapshot->connection, round->publications, owners, names);
	round->passed_at = GetCurrentTimestamp();
	MemoryContextSwitchTo(outer);
	warn_of_replicated_rows(copier);
}

/* A claim shows the table as COPYING. A crash frees it anyway, so it need not be durable. */
static bool
claim(SaCopier *copier, int position)
{
	char **row = list_nth(copier->round.requests, position);

	sa_begin_bookkeeping();

	char **truncates =
		linitial(sa_query("SELECT streams_apply._claim_copy($1, ARRAY[$2, $3], $4::uuid)",
						  copier->applier->apply_name, row[0], row[1], row[2]));

	sa_commit_local();
	if (truncates[0] == NULL)
		return false;
	copier->request = (SaCopyRequest){row[0], row[1], row[2], sa_parse_bool(truncates[0]),
									  copier->round.tables[position]};
	copier->claimed = &copier->request;
	return true;
}

/* With `failure`, the claim stays, until the worker has seen to what follows from that. */
static void
give_up_claim(SaCopier *copier, const SaError *failure)
{
	const SaCopyRequest *request = copier->claimed;
	const char *apply_name = copier->applier->apply_name;

	copier->claimed = NULL;
	sa_report_copy(NULL, 0);
	sa_begin_local();
	sa_query("SELECT streams_apply._give_up_copy($1, ARRAY[$2, $3], $4::uuid, $5, $6)", apply_name,
			 request->owner, request->name, request->id,
			 failure ? pstrdup(unpack_sql_state(failure->sqlstate)) : NULL,
			 failure ? sa_message_with_cause(failure) : NULL);
	sa_commit_local();
	sa_wake_worker();
}

/* The leader adopts its settings in its own loop. */
static void
refresh_settings(SaApplier *applier)
{
	sa_begin_local();
	sa_commit_local();
	if (!applier->is_leader && sa_settings_are_stale(applier->settings))
		sa_adopt_settings(applier);
}

static void
copy_next_table(SaCopier *copier)
{
	Round *round = &copier->round;
	bool is_over =
		round->next == list_length(round->requests) ||
		TimestampDifferenceExceeds(round->passed_at, GetCurrentTimestamp(), MAX_ROUND_MS);

	if (!is_over && claim(copier, round->next++))
	{
		refresh_settings(copier->applier);
		if (sa_copy_table(copier->applier, round->snapshot, copier->claimed))
		{
			copier->claimed = NULL;
			round->has_copied = true;
			note_progress(copier);
		}
		else
		{
			/* The next round's ticket has the tables listed again, in case this one is gone. */
			give_up_claim(copier, NULL);
			is_over = true;
		}
	}
	if (is_over && round->has_copied)
		end_round(copier);
	else if (is_over)
		back_off(copier);
}

static SaCopierState
step(SaCopier *copier)
{
	Round *round = &copier->round;

	if (round->memory == NULL)
		return find_work(copier);
	MemoryContextSwitchTo(round->snapshot->scn == InvalidXLogRecPtr
							  ? round->memory
							  : copier->applier->transaction_memory);
	if (!sa_snapshot_poll(round->snapshot))
		return SA_COPIER_WAITING;
	MemoryContextSwitchTo(copier->applier->transaction_memory);
	if (round->reads_schema)
		read_schema(copier);
	else if (round->passed_at != 0)
		copy_next_table(copier);
	else if (!has_stream_passed(copier))
		return SA_COPIER_WAITING;
	else
		start_copying(copier);
	return SA_COPIER_WORKING;
}

static bool
is_another_copying(const char *apply_name)
{
	List *helpers = sa_read_helper_reports(apply_name);
	ListCell *cell;

	foreach(cell, helpers)
	{
		if (((SaHelperStatus *) lfirst(cell))->report.copy_table[0] != '\0')
			return true;
	}
	return false;
}

static bool
is_being_taken(const SaSnapshot *snapshot)
{
	return snapshot && snapshot->scn == InvalidXLogRecPtr;
}

/* Copy workers compete for the source's slots and WAL senders. To lose to another is no fault. */
static bool
may_have_lost_to_another(const SaCopier *copier)
{
	return is_being_taken(copier->round.snapshot) &&
		   (copier->delay_ms < Min(QUIET_DELAY_MS, wal_retrieve_retry_interval) ||
			is_another_copying(copier->applier->apply_name));
}

static void
report_fault(SaCopier *copier, const SaError *fault)
{
	if (may_have_lost_to_another(copier))
		return;
	if (fault->sqlstate != copier->fault_sqlstate)
		sa_error_log(fault,
					 psprintf("apply \"%s\" will try a copy again", copier->applier->apply_name));
	copier->fault_sqlstate = fault->sqlstate;
	sa_report_fault(fault->sqlstate, fault->message);
}

/*
 * Before 16, a standby has no snapshot to give until it is promoted, and a source that reloads its
 * settings while it builds one raises an internal error.
 */
static bool
may_get_snapshot_later(const SaSnapshot *snapshot, const SaError *error)
{
	return is_being_taken(snapshot) &&
		   (snapshot->source.is_in_recovery || error->sqlstate == ERRCODE_INTERNAL_ERROR);
}

/* The connection may be in the middle of a COPY, so every error ends the round. */
static void
recover(SaCopier *copier, const SaError *error)
{
	bool is_passing = sa_is_passing_fault(error->sqlstate) ||
					  may_get_snapshot_later(copier->round.snapshot, error) ||
					  (copier->round.reads_schema && error->sqlstate == ERRCODE_SYSTEM_ERROR &&
					   ++copier->failed_dumps < DUMP_ATTEMPTS);

	if (copier->round.snapshot)
		sa_disconnect(copier->round.snapshot->connection);
	if (is_passing)
	{
		if (copier->claimed)
			give_up_claim(copier, NULL);
		report_fault(copier, error);
		back_off(copier);
		return;
	}
	if (copier->claimed == NULL)
		sa_error_raise(error);
	sa_error_log(
		error, psprintf("apply \"%s\" could not copy table %s", copier->applier->apply_name,
						quote_qualified_identifier(copier->claimed->owner, copier->claimed->name)));
	give_up_claim(copier, error);
	end_round(copier);
}

SaCopierState
sa_copier_step(SaCopier *copier)
{
	SaApplier *applier = copier->applier;
	volatile SaCopierState state = SA_COPIER_WAITING;
	const SaError *volatile error = NULL;

	if (GetCurrentTimestamp() < copier->retry_time)
		return SA_COPIER_WAITING;
	MemoryContextSwitchTo(applier->transaction_memory);
	MemoryContextReset(applier->transaction_memory);
	PG_TRY();
	{
		state = step(copier);
	}
	PG_CATCH();
	{
		error = sa_error_capture(applier->transaction_memory);
		FlushErrorState();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(applier->transaction_memory);
	if (error == NULL)
		return state;
	sa_roll_back(applier);
	recover(copier, error);
	return SA_COPIER_WORKING;
}

void
sa_copier_wait(SaCopier *copier)
{
	const SaSnapshot *snapshot = copier->round.snapshot;

	if (is_being_taken(snapshot))
		sa_connection_wait(snapshot->connection);
	else if (snapshot)
		sa_wait(PGINVALID_SOCKET, Min(MIN_POLL_MS + copier->round.polls++ / 4, MAX_POLL_MS),
				SA_WAIT_RECEIVE);
	else
		sa_sleep(TimestampDifferenceMilliseconds(GetCurrentTimestamp(), copier->retry_time));
}

void
sa_copier_rest(SaCopier *copier)
{
	end_round(copier);
}
