/*
 * From the stored state to a running stream.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "apply/environment.h"
#include "catalog/access.h"
#include "receive/ddl_capture.h"
#include "launcher/registry.h"
#include "queue/entries.h"
#include "receive/history.h"
#include "receive/lookout.h"
#include "receive/wire.h"
#include "worker/catch_up.h"
#include "worker/loop.h"
#include "worker/version_wait.h"

/* The walsender of the connection that has just closed takes a moment to let go of the slot. */
#define SLOT_RELEASE_POLL_MS 20
#define SLOT_RELEASE_POLLS 100

static void
load(SaSession *session)
{
	SaApplier *applier = session->applier;

	sa_begin_local();
	if (!sa_state_load(applier))
	{
		sa_registry_retire();
		proc_exit(0);
	}

	List *rows =
		sa_query("SELECT source_system, source_timeline, slot_name, publication_names"
				 " FROM streams_apply.apply JOIN streams_apply.apply_state USING (apply_name)"
				 " WHERE apply_name = $1",
				 session->apply_name);

	if (rows == NIL)
		proc_exit(0);

	char **row = linitial(rows);

	session->bookmark = (SaBookmark){row[0], pg_strtoint32(row[1]), applier->stored_scn};
	session->slot_name = row[2];
	session->publications = sa_parse_text_array(row[3]);
	sa_commit_local();
	sa_report_position(applier->applied_scn, applier->source_scn, 0);
}

static void
connect_to_source(SaSession *session)
{
	session->connection =
		sa_connect(&(SaConnectRequest){.apply_name = session->apply_name, .is_replication = true});
}

static void
store_source(const SaSession *session, const SaSourceIdentity *source)
{
	sa_query("UPDATE streams_apply.apply_state"
			 " SET source_timeline = $3::integer, source_is_local = $4::boolean"
			 " WHERE apply_name = $1 AND run_id = $2::uuid"
			 "  AND (source_timeline, source_is_local) <> ($3::integer, $4::boolean)",
			 session->apply_name, session->applier->run_id, sa_int64_text(source->timeline),
			 source->is_this_database ? "true" : "false");
}

static void
connect_and_check(SaSession *session)
{
	sa_report_state(SA_WORKER_CONNECTING);
	sa_begin_local();
	connect_to_source(session);

	SaSourceIdentity source = sa_source_identify(session->connection);

	sa_check_source_history(&(SaGapCheck){session->connection, &source, session->apply_name,
										  session->slot_name, &session->bookmark},
							session->applier->run_id);
	sa_source_check_publications(session->connection, session->publications);
	store_source(session, &source);
	sa_commit_local();
	session->bookmark.timeline = source.timeline;
	session->source_address =
		MemoryContextStrdup(session->memory, sa_connection_address(session->connection));
	session->is_source_in_recovery = source.is_in_recovery;
	session->applier->source_scn = source.wal_end;
}

/*
 * Whether a stream can go on here without the checks of a new session: on the same timeline of the
 * same server, which has lost no WAL, with the slot free and not ahead.
 */
static bool
is_as_it_was_left(const SaSession *session, XLogRecPtr position)
{
	SaSourceIdentity source = sa_source_identify(session->connection);
	const char *query = psprintf("SELECT active, confirmed_flush_lsn FROM pg_replication_slots"
								 " WHERE slot_name = %s",
								 quote_literal_cstr(session->slot_name));

	if (strcmp(source.system, session->bookmark.system) != 0 ||
		source.timeline != session->bookmark.timeline || source.wal_end < position ||
		source.is_in_recovery != session->is_source_in_recovery ||
		strcmp(sa_connection_address(session->connection), session->source_address) != 0)
		return false;
	for (int i = 0; i < SLOT_RELEASE_POLLS; i++)
	{
		List *rows = sa_source_query(session->connection, query, 2);
		char **slot = rows != NIL ? linitial(rows) : NULL;

		if (slot == NULL || !sa_parse_bool(slot[0]))
			return slot != NULL && sa_parse_lsn(slot[1]) <= position;
		sa_sleep(SLOT_RELEASE_POLL_MS);
	}
	return false;
}

/* An SaReconnect. */
static void
reconnect(void *argument, XLogRecPtr received_scn)
{
	SaSession *session = argument;
	XLogRecPtr position = Max(received_scn, session->applier->applied_scn);
	SaWireState told = sa_wire;
	MemoryContext outer = MemoryContextSwitchTo(session->connection_memory);

	sa_wire_stop();
	session->connection = NULL;
	MemoryContextReset(session->connection_memory);
	connect_to_source(session);
	if (!is_as_it_was_left(session, position))
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the source has changed while the apply was stalled"),
				errhint("The apply reconnects by itself."));
	sa_source_raise_decoding_memory(session->connection);
	sa_wire_start(
		&(SaWireRequest){session->connection, session->slot_name, session->publications, position},
		NULL);
	sa_wire_report(told.written, told.confirmed, told.applied, false);
	/* A caller of wait_for_apply may have been waiting for the old lookout's answer. */
	sa_lookout_ask_horizon();
	MemoryContextSwitchTo(outer);
}

static void
stream(SaSession *session)
{
	SaApplier *applier = session->applier;
	SaFeedback feedback;

	sa_begin_local();
	sa_source_set_failover(session->connection, session->slot_name, applier->settings->failover);
	sa_source_raise_decoding_memory(session->connection);

	const char *ddl_key = sa_capture_key(session->connection, session->apply_name);

	ddl_key = ddl_key ? MemoryContextStrdup(session->memory, ddl_key) : NULL;
	sa_feedback_start(session, &feedback);
	applier->queue_length = sa_queue_is_empty(session->apply_name) ? 0 : SA_QUEUE_NOT_COUNTED;
	sa_start_receiving(session);
	sa_commit_local();
	MemoryContextSwitchTo(session->memory);
	session->stream = sa_stream_create(applier->stored_scn, reconnect, session);
	sa_stream_follow_ddl(session->stream, ddl_key);
	applier->feed = sa_stream_feed(session->stream);
	session->copies = sa_copies_create(applier);
	sa_run_loop(session, &feedback);
}

void
sa_run_session(SaSession *session)
{
	sa_await_same_version(session);
	load(session);
	MemoryContextSwitchTo(session->connection_memory);
	connect_and_check(session);
	sa_adopt_settings(session->applier);
	sa_adopt_origin(session->applier);
	sa_prepare_copies(session->applier, session->connection);
	stream(session);
}

bool
sa_take_wakeup(SaSession *session)
{
	return session->is_woken |= sa_registry_take_wakeup();
}

void
sa_clear_fault(SaSession *session)
{
	if (session->has_fault)
		sa_report_fault(0, NULL);
	session->has_fault = false;
}
