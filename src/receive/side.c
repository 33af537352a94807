/*
 * Asking over a side connection.
 *
 * It is an ordinary connection, since a walsender would show in pg_stat_replication and use up one
 * of max_wal_senders. A smart shutdown of the source waits for those, so none is kept for long.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "receive/connection_private.h"
#include "receive/side.h"

#define LIFETIME_MS 10000
#define TIME_LIMIT_MS 10000
#define FIRST_RETRY_MS 250
#define LONGEST_RETRY_MS 8000
#define LONGEST_POLL_MS 100

struct SaSide
{
	const SaConnection *first;
	MemoryContext connection_memory;
	MemoryContext answer_memory;
	SaConnection *connection;
	TimestampTz opened_time;
	TimestampTz step_time; /* when the connect or the question began */
	bool has_asked;
	bool insists;
	bool is_walsender;
	int refusal; /* the SQLSTATE with which the latest attempt was refused, or 0 */
	int retry_ms;
	TimestampTz retry_time;
};

SaSide *
sa_side_create(const SaConnection *first)
{
	SaSide *side = palloc(sizeof(SaSide));

	*side = (SaSide){
		.first = first,
		.connection_memory =
			AllocSetContextCreate(CurrentMemoryContext, "side connection", ALLOCSET_SMALL_SIZES),
		.answer_memory =
			AllocSetContextCreate(CurrentMemoryContext, "side answer", ALLOCSET_SMALL_SIZES),
	};
	return side;
}

void
sa_side_close(SaSide *side)
{
	MemoryContextReset(side->connection_memory);
	side->connection = NULL;
	side->has_asked = false;
}

static void
open_connection(SaSide *side, TimestampTz now)
{
	side->is_walsender =
		side->insists && side->refusal == ERRCODE_TOO_MANY_CONNECTIONS && !side->is_walsender;
	sa_side_close(side);
	MemoryContextSwitchTo(side->connection_memory);
	side->opened_time = side->step_time = now;
	side->connection = sa_connection_beside(side->first, side->is_walsender);
	sa_connection_limit_time(side->connection, TIME_LIMIT_MS);
	sa_start_attempt(side->connection);
}

static bool
advance(SaSide *side, const char *query, int column_count, SaSideAnswer *answer)
{
	TimestampTz now = GetCurrentTimestamp();

	if (side->connection == NULL ||
		(!side->has_asked && TimestampDifferenceExceeds(side->opened_time, now, LIFETIME_MS)))
		open_connection(side, now);
	MemoryContextSwitchTo(side->answer_memory);
	if (!sa_connect_poll(side->connection))
		return false;
	if (!side->has_asked)
	{
		sa_source_send(side->connection, query, 0, NULL);
		side->has_asked = true;
		side->step_time = now;
	}
	if (sa_poll_answer(side->connection, NULL) != SA_ANSWER_COMPLETE)
		return false;

	const SaError *error = sa_source_error(side->connection);
	const List *rows = error ? NIL : sa_source_rows(side->connection, column_count);

	*answer = (SaSideAnswer){side->step_time, error ? error->sqlstate : 0,
							 rows != NIL ? linitial(rows) : NULL};
	side->has_asked = side->insists = false;
	side->refusal = side->retry_ms = 0;
	if (side->is_walsender)
		sa_side_close(side);
	return true;
}

static void
back_off(SaSide *side)
{
	side->refusal = side->connection ? side->connection->attempt.sqlstate : 0;
	sa_side_close(side);
	side->retry_ms = Min(Max(2 * side->retry_ms, FIRST_RETRY_MS), LONGEST_RETRY_MS);
	side->retry_time = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), side->retry_ms);
}

/* Nothing under advance() takes an interrupt, or a resource that only an abort would free. */
bool
sa_side_ask(SaSide *side, const char *query, int column_count, SaSideAnswer *answer)
{
	MemoryContext outer = CurrentMemoryContext;
	uint32 holdoff = InterruptHoldoffCount;
	uint32 cancel_holdoff = QueryCancelHoldoffCount;
	volatile bool is_answered = false;

	if (GetCurrentTimestamp() < side->retry_time)
		return false;
	MemoryContextReset(side->answer_memory);
	PG_TRY();
	{
		is_answered = advance(side, query, column_count, answer);
	}
	PG_CATCH();
	{
		InterruptHoldoffCount = holdoff;
		QueryCancelHoldoffCount = cancel_holdoff;
		MemoryContextSwitchTo(outer);
		FlushErrorState();
		back_off(side);
	}
	PG_END_TRY();
	MemoryContextSwitchTo(outer);
	return is_answered;
}

/* Nobody watches the socket, so it is polled: often at first, and less as the answer takes longer.
 */
long
sa_side_delay_ms(const SaSide *side)
{
	TimestampTz now = GetCurrentTimestamp();

	if (side->connection == NULL)
		return Max(TimestampDifferenceMilliseconds(now, side->retry_time), 1);
	return Min(TimestampDifferenceMilliseconds(side->step_time, now) / 4 + 1, LONGEST_POLL_MS);
}

bool
sa_side_has_asked(const SaSide *side)
{
	return side->has_asked;
}

bool
sa_side_was_turned_away(const SaSide *side)
{
	return side->refusal == ERRCODE_CANNOT_CONNECT_NOW;
}

void
sa_side_insist(SaSide *side)
{
	side->insists = true;
	side->retry_time = 0;
	side->retry_ms = 0;
}
