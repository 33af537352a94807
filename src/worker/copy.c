/*
 * Copying tables.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/backend_status.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "launcher/registry.h"
#include "mapping/route.h"
#include "queue/keys.h"
#include "receive/snapshot.h"
#include "worker/copy.h"
#include "apply/environment.h"
#include "write/inspect.h"

/* The request id of a table that copy_data listed, rather than a user. */
#define INITIAL_REQUEST "00000000-0000-0000-0000-000000000000"

/* Each finished table makes the settings stale, and reading them takes longer with each. */
#define MIN_MS_BETWEEN_RELOADS 200

typedef struct CopyRequest
{
	const char *owner;
	const char *name;
	const char *id;
	bool truncates;
	SaTableName destination;
	bool is_placed;
} CopyRequest;

bool
sa_has_copies_to_make(const SaSession *session)
{
	if (session->is_copy_pending)
		return true;
	sa_begin_local();

	List *rows = sa_query(
		"SELECT FROM streams_apply.table_copy WHERE apply_name = $1 AND request_id IS NOT NULL LIMIT 1",
		session->apply_name);

	sa_commit_local();
	return rows != NIL;
}

static void
request_all_published(SaSession *session)
{
	ListCell *cell;

	sa_begin_local();

	List *tables = sa_published_tables(session->connection, session->publications);

	foreach(cell, tables)
	{
		char **table = lfirst(cell);

		if (!sa_is_private_table(table[0], table[1]))
			sa_query("INSERT INTO streams_apply.table_copy"
					 "  (apply_name, source_owner, source_name, request_id)"
					 " VALUES ($1, $2, $3, '" INITIAL_REQUEST "') ON CONFLICT DO NOTHING",
					 session->apply_name, table[0], table[1]);
	}
	sa_query("UPDATE streams_apply.apply_state SET copy_pending = false WHERE apply_name = $1",
			 session->apply_name);
	sa_state_commit(session->applier, session->applier->stored_scn, 0);
}

/* Referenced tables come first, for when foreign keys act. */
static List *
place_after_referenced(List *ordered, const List *requests, CopyRequest *request)
{
	const ListCell *referenced;
	const ListCell *other;

	if (request->is_placed)
		return ordered;
	request->is_placed = true;

	List *tables =
		sa_related_tables(NameStr(request->destination.owner), NameStr(request->destination.name));

	foreach(referenced, tables)
	{
		foreach(other, requests)
		{
			if (memcmp(&((CopyRequest *) lfirst(other))->destination, lfirst(referenced),
					   sizeof(SaTableName)) == 0)
				ordered = place_after_referenced(ordered, requests, lfirst(other));
		}
	}
	return lappend(ordered, request);
}

static List *
pending_requests(const SaSession *session)
{
	List *rows = sa_query("SELECT source_owner, source_name, request_id, truncate_first"
						  " FROM streams_apply.table_copy"
						  " WHERE apply_name = $1 AND request_id IS NOT NULL ORDER BY 1, 2",
						  session->apply_name);
	List *requests = NIL;
	List *ordered = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		SaMapping mapping = sa_mapping_of(session->applier->settings, row[0], row[1]);
		CopyRequest *request = palloc(sizeof(CopyRequest));

		*request = (CopyRequest){row[0], row[1], row[2], sa_parse_bool(row[3])};
		namestrcpy(&request->destination.owner, mapping.owner);
		namestrcpy(&request->destination.name, mapping.name);
		requests = lappend(requests, request);
	}
	if (session->applier->settings->suppress_triggers)
		return requests;
	foreach(cell, requests)
		ordered = place_after_referenced(ordered, requests, lfirst(cell));
	return ordered;
}

/* A request made since this one was read stays. With an invalid SCN, nothing was copied. */
static void
close_request(const SaSession *session, const CopyRequest *request, XLogRecPtr scn)
{
	sa_query("UPDATE streams_apply.table_copy"
			 " SET copy_scn = coalesce(nullif($5::pg_lsn, '0/0'), copy_scn),"
			 "  truncate_first = truncate_first AND request_id <> $4::uuid,"
			 "  request_id = nullif(request_id, $4::uuid)"
			 " WHERE (apply_name, source_owner, source_name) = ($1, $2, $3)",
			 session->apply_name, request->owner, request->name, request->id, sa_lsn_text(scn));
}

static void
refuse(SaSession *session, const CopyRequest *request, int sqlstate, const char *why,
	   const char *hint)
{
	const char *message = psprintf("cannot copy table %s: %s",
								   quote_qualified_identifier(request->owner, request->name), why);

	close_request(session, request, InvalidXLogRecPtr);
	sa_state_abort(session->applier, session->applier->stored_scn,
				   sa_error_make(sqlstate, message, NULL, hint), InvalidXLogRecPtr);
}

/* Returns a published table that was never asked for, or NULL. */
static const char *
unrequested_table(const SaSession *session)
{
	List *tables = sa_published_tables(session->connection, session->publications);
	ListCell *cell;

	foreach(cell, tables)
	{
		char **table = lfirst(cell);

		if (!sa_is_private_table(table[0], table[1]) &&
			sa_query("SELECT FROM streams_apply.table_copy"
					 " WHERE (apply_name, source_owner, source_name) = ($1, $2, $3)",
					 session->apply_name, table[0], table[1]) == NIL)
			return quote_qualified_identifier(table[0], table[1]);
	}
	return NULL;
}

/* A table that copy_data listed may have been dropped since. If it was renamed, its rows are due.
 */
static void
give_up_vanished(SaSession *session, const CopyRequest *request)
{
	const char *newcomer = unrequested_table(session);

	if (newcomer)
		refuse(session, request, ERRCODE_UNDEFINED_TABLE,
			   psprintf("it is no longer published, and may have been renamed to %s", newcomer),
			   "If it has a new name, call instantiate_table with that. Then start the apply.");
	close_request(session, request, InvalidXLogRecPtr);
}

static bool
can_resolve_errors(const SaTableSettings *table)
{
	return table->error_handlers[SA_INSERT] || table->error_handlers[SA_TRUNCATE] ||
		   table->rules != NIL;
}

/* A copy is no transaction that could be queued or discarded, so what is unresolved is raised. */
static void
apply_rows(SaSession *session, const SaSnapshotRead *read)
{
	SaRoutedSource routed =
		sa_route_changes(sa_snapshot_read(session->connection, read), session->applier->settings);
	SaVerdict verdict = read->keeps_rows
							? sa_apply_carefully(&session->applier->scope, &routed.source)
							: sa_apply_unguarded(&session->applier->scope, &routed.source);

	if (verdict.kind != SA_APPLIED)
		sa_error_raise(verdict.error);
}

/* Returns false if the snapshot is of no more use. */
static bool
copy_table(SaSession *session, const CopyRequest *request, XLogRecPtr scn)
{
	SaMapping mapping = sa_mapping_of(session->applier->settings, request->owner, request->name);
	const SaPublishedTable *table = sa_published_table(session->connection, session->publications,
													   request->owner, request->name);

	if (table == NULL && strcmp(request->id, INITIAL_REQUEST) == 0)
	{
		give_up_vanished(session, request);
		return true;
	}
	if (table == NULL)
		refuse(session, request, ERRCODE_UNDEFINED_TABLE, "none of the apply's publications has it",
			   "Publish it, call instantiate_table again, and start the apply.");
	if (sa_first_entry_touching(session->apply_name, request->owner, request->name, mapping.owner,
								mapping.name) != 0)
		refuse(session, request, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
			   "a transaction that touches it has been queued since the request",
			   "Execute or delete that entry, call instantiate_table again, and start the apply.");
	sa_report_copy(table->shown_name, 0);
	if (!sa_snapshot_can_read(session->connection, table))
		return false;

	apply_rows(session,
			   &(SaSnapshotRead){request->owner, request->name, table, scn, request->truncates,
								 can_resolve_errors(sa_table_settings(session->applier->settings,
																	  mapping.owner, mapping.name)),
								 sa_report_copy});
	close_request(session, request, scn);
	return true;
}

static void
warn_of_replicated_rows(const SaSession *session)
{
	if (!session->applier->settings->local_origin_only)
		return;
	sa_begin_local();
	if (sa_source_query(session->connection, "SELECT '' FROM pg_replication_origin LIMIT 1", 1) !=
		NIL)
		ereport(
			WARNING,
			errmsg("apply \"%s\" has origin = none, but its copy may hold rows that replication "
				   "wrote at the source",
				   session->apply_name),
			errhint("Stored rows have no origin. Copy in one direction only."));
	sa_commit_local();
}

void
sa_make_copies(SaSession *session)
{
	TimestampTz settings_time = 0; /* the requests may be newer than the settings */
	ListCell *cell;

	session->is_copying = true;
	sa_report_state(SA_WORKER_COPYING);
	pgstat_report_activity(STATE_RUNNING, "copying tables");
	warn_of_replicated_rows(session);
	if (session->is_copy_pending)
		request_all_published(session);
	sa_begin_local();

	List *requests = pending_requests(session);
	XLogRecPtr scn = requests != NIL ? sa_snapshot_begin(session->connection) : InvalidXLogRecPtr;
	bool is_usable = true;

	sa_commit_local();
	MemoryContextSwitchTo(session->applier->transaction_memory);
	foreach(cell, requests)
	{
		MemoryContextReset(session->applier->transaction_memory);
		AcceptInvalidationMessages();
		if (sa_settings_are_stale(session->applier->settings) &&
			TimestampDifferenceExceeds(settings_time, GetCurrentTimestamp(),
									   MIN_MS_BETWEEN_RELOADS))
		{
			sa_adopt_settings(session->applier);
			settings_time = GetCurrentTimestamp();
		}
		sa_begin_local();
		is_usable = copy_table(session, lfirst(cell), scn);
		sa_state_commit(session->applier, session->applier->stored_scn, 0);
		sa_clear_fault(session);
		if (!is_usable)
			break;
		sa_begin_local();
		sa_snapshot_unlock(session->connection);
		sa_commit_local();
	}
	sa_state_flush(session->applier);
	sa_report_copy(NULL, 0);
}
