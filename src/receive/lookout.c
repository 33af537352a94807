/*
 * Watching the source beside a stream.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "launcher/registry.h"
#include "receive/lookout.h"
#include "receive/side.h"
#include "receive/source.h"

#define NEWS_INTERVAL_MS 1000
#define SPARING_NEWS_INTERVAL_MS 3000
#define FETCHING_INTERVAL_MS 5000

/* Each refusal is a line in the source's log. */
#define AFTER_REFUSAL_MS 60000

#define MAX_SIGHTINGS 64

/* The last column says whether a connection that stays open might keep another out. */
#define NEWS_COLUMNS 4
#define NEWS_QUERY(wal_end)                                                                        \
	"SELECT " wal_end ", current_setting('synchronous_standby_names') <> '',"                      \
	" current_setting('in_hot_standby')::bool,"                                                    \
	" (SELECT rolconnlimit >= 0 FROM pg_roles WHERE rolname = session_user) OR"                    \
	" (SELECT datconnlimit >= 0 FROM pg_database WHERE datname = current_database())"

static const char *const news_query =
	NEWS_QUERY("CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()"
			   " ELSE pg_current_wal_flush_lsn() END");
static const char *const news_query_without_position = NEWS_QUERY("NULL");

typedef enum Question
{
	NO_QUESTION,
	NEWS,
	HORIZON,
	FETCHING
} Question;

/* The source's WAL reached this far at that time, and the stream has yet to. */
typedef struct Sighting
{
	XLogRecPtr wal_end;
	TimestampTz time;
} Sighting;

typedef struct Lookout
{
	MemoryContext memory; /* NULL while stopped */
	SaWireRequest request;
	SaSide *side;
	Question question;
	TimestampTz poll_time;

	SaSourceNews news;
	TimestampTz news_time; /* this and the like: when to ask next */
	TimestampTz position_time;
	bool was_in_recovery;
	bool are_connections_limited;

	TimestampTz known_time; /* when news.wal_end was true */
	Sighting sightings[MAX_SIGHTINGS];
	int sighting_count;

	TimestampTz horizon_wanted_time; /* 0 if none is wanted */
	TimestampTz horizon_time;
	bool cannot_emit;
	XLogRecPtr horizon;

	const char *fetching_query;
	bool wants_fetching_facts;
	TimestampTz fetching_time;
	SaFetchFacts fetching_facts; /* all zeros if the source rules it out */
} Lookout;

static Lookout lookout;

static void
report(void)
{
	sa_report_source(lookout.news.wal_end, lookout.known_time,
					 lookout.sighting_count > 0 ? lookout.sightings[0].time : 0);
}

static void
add_sighting(XLogRecPtr wal_end, TimestampTz time)
{
	Sighting *sightings = lookout.sightings;

	/* Thinning keeps the oldest, so the lag loses only precision. */
	if (lookout.sighting_count == MAX_SIGHTINGS)
	{
		lookout.sighting_count /= 2;
		for (int i = 1; i < lookout.sighting_count; i++)
			sightings[i] = sightings[2 * i];
	}
	sightings[lookout.sighting_count++] = (Sighting){wal_end, time};
}

/* A flush that ends with a page may end inside a record, which the stream cannot pass yet. */
static bool
is_reached(const Sighting *sighting, XLogRecPtr received)
{
	return received + (sighting->wal_end % XLOG_BLCKSZ == 0 ? XLOG_BLCKSZ : 0) >= sighting->wal_end;
}

static void
forget_reached_sightings(XLogRecPtr received)
{
	int reached = 0;

	while (reached < lookout.sighting_count && is_reached(&lookout.sightings[reached], received))
		reached++;
	if (reached == 0)
		return;
	lookout.sighting_count -= reached;
	memmove(lookout.sightings, lookout.sightings + reached,
			lookout.sighting_count * sizeof(Sighting));
	report();
}

static void
take_position(XLogRecPtr wal_end, TimestampTz time)
{
	if (wal_end > lookout.news.wal_end)
	{
		lookout.news.wal_end = wal_end;
		add_sighting(wal_end, time);
	}
	lookout.known_time = Max(lookout.known_time, time);
	report();
}

/* Returns false if the question is to be put again, without the position. */
static bool
take_news(char **row, TimestampTz time)
{
	if (row == NULL && time >= lookout.position_time)
	{
		lookout.position_time = TimestampTzPlusMilliseconds(time, AFTER_REFUSAL_MS);
		return false;
	}
	if (row == NULL)
	{
		lookout.news_time = lookout.position_time;
		return true;
	}
	if (row[0] != NULL)
		take_position(sa_source_lsn(row[0]), time);
	lookout.news.has_synchronous_standbys = sa_source_bool(row[1]);
	lookout.news.has_been_promoted = lookout.was_in_recovery && !sa_source_bool(row[2]);
	lookout.was_in_recovery |= sa_source_bool(row[2]);
	lookout.are_connections_limited = sa_source_bool(row[3]);
	lookout.news_time = TimestampTzPlusMilliseconds(
		time, lookout.are_connections_limited ? SPARING_NEWS_INTERVAL_MS : NEWS_INTERVAL_MS);
	return true;
}

static void
take_horizon(const SaSideAnswer *answer)
{
	if (answer->row == NULL)
	{
		if (lookout.cannot_emit)
			lookout.horizon_time =
				TimestampTzPlusMilliseconds(answer->asked_time, NEWS_INTERVAL_MS);
		lookout.cannot_emit = true;
	}
	else if (answer->asked_time >= lookout.horizon_wanted_time)
	{
		lookout.horizon = sa_source_lsn(answer->row[0]);
		lookout.horizon_wanted_time = 0;
		take_position(lookout.horizon, answer->asked_time);
	}
}

static void
take_fetching_facts(const SaSideAnswer *answer)
{
	lookout.fetching_facts = sa_read_fetch_facts(answer->row);
	lookout.wants_fetching_facts = false;
	lookout.fetching_time = TimestampTzPlusMilliseconds(
		answer->asked_time, answer->sqlstate != 0 ? AFTER_REFUSAL_MS : FETCHING_INTERVAL_MS);
}

static const char *
current_news_query(TimestampTz now)
{
	return now >= lookout.position_time ? news_query : news_query_without_position;
}

static Question
due_question(TimestampTz now)
{
	if (lookout.horizon_wanted_time != 0 && now >= lookout.horizon_time)
		return HORIZON;
	if (now >= lookout.news_time)
		return NEWS;
	if (lookout.wants_fetching_facts)
		return FETCHING;
	return NO_QUESTION;
}

/* Returns whether the answer has come. */
static bool
pursue_question(TimestampTz now)
{
	SaSideAnswer answer;

	switch (lookout.question)
	{
		case NEWS:
			if (!sa_side_ask(lookout.side, current_news_query(now), NEWS_COLUMNS, &answer))
				return false;
			(void) take_news(answer.row, answer.asked_time);
			break;
		case HORIZON:
			if (!sa_side_ask(lookout.side, sa_horizon_query(!lookout.cannot_emit), 1, &answer))
				return false;
			take_horizon(&answer);
			break;
		case FETCHING:
			if (!sa_side_ask(lookout.side, lookout.fetching_query, SA_FETCH_FACT_COLUMNS, &answer))
				return false;
			take_fetching_facts(&answer);
			break;
		case NO_QUESTION:
			pg_unreachable();
	}
	return true;
}

/* Returns the milliseconds until there is more to do. */
static long
ask_what_is_due(TimestampTz now)
{
	if (!sa_side_has_asked(lookout.side))
		lookout.question = due_question(now);
	if (lookout.question == NO_QUESTION)
	{
		if (lookout.are_connections_limited)
			sa_side_close(lookout.side);
		return Min(TimestampDifferenceMilliseconds(now, lookout.news_time), NEWS_INTERVAL_MS);
	}

	bool is_answered = pursue_question(now);

	lookout.news.is_shutting_down = sa_side_was_turned_away(lookout.side);
	return is_answered ? 0 : sa_side_delay_ms(lookout.side);
}

/* Once the stream has passed the last known end, only further news can say how much is to come. */
static void
forget_outdated_position(XLogRecPtr received, TimestampTz now)
{
	if (lookout.known_time == 0 || received <= lookout.news.wal_end)
		return;
	if (now >= lookout.position_time &&
		!TimestampDifferenceExceeds(lookout.news_time, now, NEWS_INTERVAL_MS))
		return;
	lookout.known_time = 0;
	report();
}

long
sa_lookout_poll(XLogRecPtr received)
{
	TimestampTz now = GetCurrentTimestamp();

	if (lookout.memory == NULL)
		return NEWS_INTERVAL_MS;
	if (now >= lookout.poll_time)
		lookout.poll_time = TimestampTzPlusMilliseconds(now, ask_what_is_due(now));
	forget_reached_sightings(received);
	forget_outdated_position(received, now);
	return (long) ((lookout.poll_time - now + 999) / 1000);
}

void
sa_lookout_start(const SaWireRequest *request)
{
	TimestampTz now = GetCurrentTimestamp();
	char **row;

	sa_lookout_stop();
	lookout.memory = AllocSetContextCreate(TopMemoryContext, "lookout", ALLOCSET_SMALL_SIZES);
	lookout.request = *request;

	MemoryContext outer = MemoryContextSwitchTo(lookout.memory);

	lookout.side = sa_side_create(request->connection);
	lookout.fetching_query = sa_fetch_facts_query(request->slot_name);
	MemoryContextSwitchTo(outer);
	do
		row = sa_source_try_row(request->connection, current_news_query(now), NEWS_COLUMNS);
	while (!take_news(row, now));
	forget_reached_sightings(request->start);
}

void
sa_lookout_stop(void)
{
	if (lookout.memory == NULL)
		return;
	MemoryContextDelete(lookout.memory);
	lookout = (Lookout){0};
	report();
}

void
sa_lookout_note_standstill(XLogRecPtr position)
{
	take_position(position, GetCurrentTimestamp());
}

const SaSourceNews *
sa_lookout_news(void)
{
	return &lookout.news;
}

void
sa_lookout_ask_horizon(void)
{
	if (lookout.memory == NULL)
		return;
	lookout.horizon = InvalidXLogRecPtr;
	lookout.horizon_wanted_time = GetCurrentTimestamp();
	lookout.poll_time = 0;
	sa_side_insist(lookout.side);
}

XLogRecPtr
sa_lookout_horizon(void)
{
	return lookout.horizon;
}

bool
sa_lookout_advises_fetching(XLogRecPtr start, int64 min_bytes)
{
	if (lookout.news.wal_end < start + min_bytes || !sa_may_fetch_from(lookout.request.connection))
		return false;
	if (GetCurrentTimestamp() < lookout.fetching_time)
		return sa_facts_favour_fetching(&lookout.fetching_facts, start, min_bytes);
	lookout.wants_fetching_facts = true;
	return false;
}
