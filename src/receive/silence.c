/*
 * Telling a source that is working or waiting from one that has gone silent.
 *
 * Neither sends anything. So when a statement has had no answer for a while, a side connection asks
 * what its process is doing. One that is gone or waits for its client has finished, and the answer
 * is lost on the way. Any other is alive, and the time-out starts again.
 */
#include "postgres.h"

#include "replication/walreceiver.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "launcher/registry.h"
#include "receive/connection_private.h"
#include "receive/side.h"

#define LONGEST_INTERVAL_MS 1000
#define WAIT_FOR_ANSWER "an answer from the source"

struct SaSilence
{
	MemoryContext memory;
	SaSide *side;
	const char *query;
	TimestampTz alive_time;
	TimestampTz next_time;
};

/* Gives a row if the process is alive: who blocks it, and by which transaction. */
static char *
activity_query(const SaConnection *connection)
{
	return psprintf(
		"SELECT array_to_string(blockers, ', '), CASE WHEN wait_event = 'transactionid' THEN"
		"  (SELECT transactionid FROM pg_locks l WHERE l.pid = a.pid AND NOT granted LIMIT 1) END"
		" FROM pg_stat_activity a, LATERAL (SELECT CASE WHEN wait_event_type = 'Lock'"
		"  THEN pg_blocking_pids(pid) END) b (blockers)"
		" WHERE pid = %d AND backend_start IS NOT NULL AND blockers IS DISTINCT FROM '{}'"
		"  AND %s",
		connection->pid,
		connection->phase == SA_PHASE_STREAMING
			? "coalesce(wait_event_type, '') NOT IN ('Client', 'Activity')"
			: "coalesce(wait_event, '') NOT IN ('ClientRead', 'ClientWrite', 'WalSenderWriteData')");
}

/* A time limit marks a question that the apply can do without, so that is no wait of the apply. */
static bool
is_dispensable(const SaConnection *connection)
{
	return connection->is_side || connection->time_limit_ms > 0;
}

void
sa_connection_show_wait(SaConnection *connection, const char *what)
{
	if (what != NULL ? is_dispensable(connection) : !connection->shows_wait)
		return;
	connection->shows_wait = what != NULL;
	sa_report_wait(what);
}

static void
show_activity(SaConnection *connection, const char *blockers, const char *transaction)
{
	char what[SA_WAIT_TEXT_SIZE];

	if (blockers == NULL)
		snprintf(what, sizeof(what), "process %d at the source to finish its work",
				 connection->pid);
	else if (transaction == NULL)
		snprintf(what, sizeof(what), "a lock at the source, held by process %s", blockers);
	else if (strcmp(blockers, "0") == 0)
		snprintf(what, sizeof(what), "prepared transaction %s at the source", transaction);
	else
		snprintf(what, sizeof(what), "open transaction %s of process %s at the source", transaction,
				 blockers);
	sa_connection_show_wait(connection, what);
}

static int
interval_ms(void)
{
	return wal_receiver_timeout > 0 ? Min(wal_receiver_timeout / 4, LONGEST_INTERVAL_MS)
									: LONGEST_INTERVAL_MS;
}

/* However late the silence is noticed, the side connection gets its time to find out. */
static void
begin_silence(SaConnection *connection, TimestampTz now)
{
	MemoryContext memory =
		AllocSetContextCreate(connection->memory, "silent source", ALLOCSET_SMALL_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	SaSilence *silence = palloc(sizeof(SaSilence));

	*silence = (SaSilence){
		.memory = memory,
		.side = sa_side_create(connection),
		.query = activity_query(connection),
		.alive_time = TimestampTzPlusMilliseconds(now, -wal_receiver_timeout / 2),
	};
	MemoryContextSwitchTo(outer);
	sa_side_insist(silence->side);
	connection->silence = silence;
	sa_connection_show_wait(connection, WAIT_FOR_ANSWER);
}

void
sa_end_silence(SaConnection *connection)
{
	if (connection->silence != NULL)
		MemoryContextDelete(connection->silence->memory);
	connection->silence = NULL;
	sa_connection_show_wait(connection, NULL);
}

static void
look_at_process(SaConnection *connection, TimestampTz now)
{
	SaSilence *silence = connection->silence;
	SaSideAnswer answer;

	if (now < silence->next_time || !sa_side_ask(silence->side, silence->query, 2, &answer))
		return;
	sa_side_insist(silence->side);
	silence->next_time = TimestampTzPlusMilliseconds(now, interval_ms());
	if (answer.row == NULL)
	{
		sa_connection_show_wait(connection, WAIT_FOR_ANSWER);
		return;
	}

	/* A walsender that is decoding speaks within its own time-out. If not, it is frozen. */
	if (connection->phase != SA_PHASE_STREAMING || answer.row[0] != NULL ||
		!TimestampDifferenceExceeds(connection->heard_time, now, SA_MIN_SENDER_TIMEOUT_MS / 2))
		silence->alive_time = now;
	show_activity(connection, answer.row[0], answer.row[1]);
}

void
sa_judge_silence(SaConnection *connection, TimestampTz now)
{
	TimestampTz alive_time = connection->heard_time;

	if (!is_dispensable(connection))
	{
		if (!TimestampDifferenceExceeds(alive_time, now, interval_ms()))
			return;
		if (connection->silence == NULL)
			begin_silence(connection, now);
		look_at_process(connection, now);
		alive_time = Max(alive_time, connection->silence->alive_time);
	}
	if (wal_receiver_timeout > 0 &&
		TimestampDifferenceExceeds(alive_time, now, wal_receiver_timeout))
		sa_connection_give_up(connection);
}
