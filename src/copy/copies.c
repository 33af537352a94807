/*
 * Keeping the list of tables fresh, running copy workers, and letting copied tables join the
 * stream.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "apply/state.h"
#include "catalog/access.h"
#include "copy/copier.h"
#include "copy/copies.h"
#include "copy/crew.h"
#include "copy/detour.h"
#include "copy/listing.h"
#include "copy/replay.h"
#include "copy/schedule.h"
#include "copy/table.h"
#include "launcher/registry.h"

#define LISTING_INTERVAL_MS 5000
#define POLL_MS 2
#define REVIEW_INTERVAL_MS 20
#define MAX_REVIEW_INTERVAL_MS 200
#define IDLE_MS 1000

/* With very many tables, listings and reviews take long, and so are made that much rarer. */
#define PAUSE_AFTER_LISTING 50
#define PAUSE_AFTER_REVIEW 10

/* How long the worker copies by itself before it sees to the stream again. */
#define OWN_COPYING_MS 200

struct SaCopies
{
	SaApplier *applier;
	SaDetour *detour;
	MemoryContext scratch;

	SaLister lister;
	TimestampTz listing_started_at;
	TimestampTz listing_due_at;
	XLogRecPtr listed_scn; /* the position when the last listing began */
	uint64 listing_ticket; /* the latest at that time */
	uint64 listed_ticket;

	bool is_pending;
	TimestampTz review_due_at;
	SaCopier *own_copier; /* made when no copy worker can be had */
	bool copies_itself;
};

void
sa_prepare_copies(SaApplier *applier, SaConnection *connection)
{
	sa_begin_local();
	if (sa_query(
			"SELECT FROM streams_apply.apply_state LEFT JOIN streams_apply.copy_state USING (apply_name)"
			" WHERE apply_name = $1 AND copy_pending AND schema_pending IS NOT TRUE",
			applier->apply_name) == NIL)
	{
		sa_commit_local();
		return;
	}
	sa_list_first_tables(connection, applier->apply_name);
	sa_state_commit(applier, applier->stored_scn, 0);
}

SaCopies *
sa_copies_create(SaApplier *applier)
{
	SaCopies *copies = MemoryContextAlloc(applier->memory, sizeof(SaCopies));

	*copies = (SaCopies){
		.applier = applier,
		.detour = sa_detour_create(applier),
		.scratch =
			AllocSetContextCreate(applier->memory, "review of copies", ALLOCSET_DEFAULT_SIZES),
		.is_pending = true,
	};
	return copies;
}

SaChangeSource *
sa_copies_filter(SaCopies *copies, SaChangeSource *received)
{
	return sa_detour_filter(copies->detour, received);
}

bool
sa_copies_have_taken_changes(const SaCopies *copies)
{
	return sa_detour_has_taken_changes(copies->detour);
}

bool
sa_copies_are_pending(const SaCopies *copies)
{
	return copies->is_pending;
}

bool
sa_copies_are_listed_for(const SaCopies *copies, uint64 ticket)
{
	return copies->listed_ticket >= ticket;
}

/* The list cannot change unless the source writes WAL, which moves the position. */
static bool
is_listing_due(const SaCopies *copies, TimestampTz now)
{
	return sa_registry_unserved_ticket() > copies->listed_ticket ||
		   (now >= copies->listing_due_at && copies->applier->applied_scn != copies->listed_scn);
}

bool
sa_copies_need_attention(const SaCopies *copies)
{
	if (copies->is_pending)
		return true;
	return copies->lister.memory != NULL ? copies->lister.is_answered
										 : is_listing_due(copies, GetCurrentTimestamp());
}

static void
advance_listing(SaCopies *copies, TimestampTz now, bool may_note)
{
	if (copies->lister.memory == NULL)
	{
		if (!is_listing_due(copies, now))
			return;
		copies->listing_started_at = now;
		copies->listing_ticket = Max(copies->listing_ticket, sa_registry_unserved_ticket());
		copies->listed_scn = copies->applier->applied_scn;
	}
	if (!sa_lister_poll(&copies->lister, copies->applier, may_note))
		return;
	now = GetCurrentTimestamp();
	copies->listed_ticket = copies->listing_ticket;
	copies->listing_due_at = now + Max(LISTING_INTERVAL_MS * INT64CONST(1000),
									   PAUSE_AFTER_LISTING * copies->lister.duration);
	sa_detour_note_listing(copies->detour, copies->lister.duration != 0);
	if (copies->lister.duration == 0)
		copies->listed_scn = InvalidXLogRecPtr;
}

void
sa_copies_poll_listing(SaCopies *copies)
{
	if (copies->lister.memory != NULL)
		advance_listing(copies, GetCurrentTimestamp(), false);
}

/* The apply stops in the commit that shows the failure. */
static void
release_claims(SaApplier *applier)
{
	char **failure =
		linitial(sa_query("SELECT * FROM streams_apply._release_claims($1, $2::integer[])",
						  applier->apply_name, sa_crew_pids()));
	const char *code = failure[0];

	if (code != NULL && applier->settings->disable_on_error)
		sa_state_abort(applier, applier->stored_scn,
					   sa_error_make(sa_parse_sqlstate(code), failure[1], NULL, NULL),
					   InvalidXLogRecPtr);
}

static void
end_withdrawn_copies(const char *apply_name)
{
	List *rows = sa_query("SELECT worker_pid FROM streams_apply.table_copy WHERE apply_name = $1"
						  " AND is_parked AND running_request IS DISTINCT FROM request_id"
						  " AND worker_pid IS NOT NULL",
						  apply_name);
	ListCell *cell;

	foreach(cell, rows)
		sa_crew_dismiss(pg_strtoint32(((char **) lfirst(cell))[0]));
}

static bool
has_copy_work(const char *apply_name)
{
	return sa_query("SELECT WHERE streams_apply._has_copy_work($1)", apply_name) != NIL;
}

/* Returns the copied tables that cannot join before their parked changes are applied, or NULL. */
static const char *
join_stream(const SaApplier *applier)
{
	return ((char **) linitial(
		sa_query("SELECT jsonb_agg(t) FROM streams_apply._join_stream($1, $2::boolean) t",
				 applier->apply_name, applier->settings->suppress_triggers ? "false" : "true")))[0];
}

typedef struct Review
{
	bool is_pending;
	int wanted_workers;
	const char *tables_to_replay; /* NULL if none */
} Review;

static Review
review_tables(SaApplier *applier)
{
	const char *apply_name = applier->apply_name;
	const SaError *failure = sa_crew_reap();
	Review review = {0};

	if (failure)
		sa_state_abort(applier, applier->stored_scn, failure, InvalidXLogRecPtr);
	if (sa_crew_is_empty() && !has_copy_work(apply_name))
		return review;
	end_withdrawn_copies(apply_name);
	release_claims(applier);
	sa_query("SELECT streams_apply._unpark_abandoned($1)", apply_name);
	review.tables_to_replay = join_stream(applier);

	char **schema_work = linitial(sa_query("SELECT streams_apply._schema_work($1)", apply_name));

	review.wanted_workers = schema_work[0] ? 1 : sa_schedule_copies(applier->settings);
	review.is_pending = has_copy_work(apply_name);

	/* DDL that renames a table can leave changes parked under the old name. */
	if (!review.is_pending)
		sa_query("DELETE FROM streams_apply.parked_change WHERE apply_name = $1", apply_name);
	return review;
}

/* A table joins right after its last parked change, before the stream can park another. */
static void
replay_and_join(SaCopies *copies, const char *tables)
{
	copies->review_due_at = 0;
	if (!sa_replay_parked(copies->applier, tables))
		return;
	sa_begin_bookkeeping();
	(void) join_stream(copies->applier);
	sa_commit_local();
	sa_detour_forget(copies->detour);
}

static void
review(SaCopies *copies)
{
	SaApplier *applier = copies->applier;
	MemoryContext outer = MemoryContextSwitchTo(copies->scratch);
	TimestampTz start = GetCurrentTimestamp();

	MemoryContextReset(copies->scratch);
	sa_begin_bookkeeping();

	Review found = review_tables(applier);

	sa_commit_local();
	sa_detour_forget(copies->detour);
	copies->copies_itself = !sa_crew_keep(found.wanted_workers, applier->run_id);
	copies->is_pending = found.is_pending || !sa_crew_is_empty();
	sa_announce_news();

	TimestampTz end = GetCurrentTimestamp();

	copies->review_due_at =
		end + Max(REVIEW_INTERVAL_MS * INT64CONST(1000), PAUSE_AFTER_REVIEW * (end - start));
	if (found.tables_to_replay)
		replay_and_join(copies, found.tables_to_replay);
	MemoryContextSwitchTo(outer);
}

bool
sa_copies_make_way_for_ddl(SaCopies *copies)
{
	const SaApplier *applier = copies->applier;

	/* No copy can commit from here until the DDL has. */
	sa_query("SELECT FROM streams_apply.table_copy WHERE apply_name = $1 AND is_parked FOR SHARE",
			 applier->apply_name);

	bool have_all_joined = join_stream(applier) == NULL;

	sa_detour_forget(copies->detour);
	if (!have_all_joined)
		copies->review_due_at = 0;
	return have_all_joined;
}

void
sa_copies_adopt_settings(SaCopies *copies)
{
	copies->is_pending = true;
	copies->review_due_at = 0;
	sa_detour_forget(copies->detour);
}

/* Returns whether there is more to do at once. */
static bool
copy_by_itself(SaCopies *copies)
{
	MemoryContext outer = CurrentMemoryContext;
	TimestampTz start = GetCurrentTimestamp();
	SaCopierState state;

	if (copies->own_copier == NULL)
		copies->own_copier = sa_copier_create(copies->applier);
	do
		state = sa_copier_step(copies->own_copier);
	while (state == SA_COPIER_WORKING &&
		   !TimestampDifferenceExceeds(start, GetCurrentTimestamp(), OWN_COPYING_MS));
	MemoryContextSwitchTo(outer);
	return state == SA_COPIER_WORKING;
}

long
sa_copies_advance(SaCopies *copies)
{
	TimestampTz now = GetCurrentTimestamp();
	long timeout = IDLE_MS;

	Assert(!copies->applier->group.is_open);
	if (sa_detour_take_newcomer(copies->detour))
		copies->listing_due_at =
			Min(copies->listing_due_at, copies->listing_started_at + IDLE_MS * INT64CONST(1000));
	advance_listing(copies, now, true);
	if (copies->is_pending && now >= copies->review_due_at)
	{
		review(copies);
		timeout = copies->review_due_at == 0 ? 0
				  : copies->is_pending		 ? MAX_REVIEW_INTERVAL_MS
											 : IDLE_MS;
	}
	else if (copies->is_pending)
		timeout = TimestampDifferenceMilliseconds(now, copies->review_due_at);
	if (copies->copies_itself)
		timeout = copy_by_itself(copies) ? 0 : Min(timeout, REVIEW_INTERVAL_MS);
	else if (copies->own_copier)
		sa_copier_rest(copies->own_copier);
	return copies->lister.memory != NULL ? Min(timeout, POLL_MS) : timeout;
}
