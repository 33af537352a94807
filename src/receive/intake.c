/*
 * Spooling pgoutput's messages, and going on with a transaction after a reconnection.
 */
#include "postgres.h"

#include "access/xact.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "replication/logicalproto.h"
#include "utils/memutils.h"

#include "receive/intake.h"
#include "receive/wire.h"

#define BEHIND_MICROSECONDS (20 * 1000)
#define MESSAGES_BEFORE_NAPPING 64

SaIntake *
sa_intake_create(XLogRecPtr start, SaReconnect reconnect, void *argument)
{
	SaIntake *intake = palloc(sizeof(SaIntake));

	*intake = (SaIntake){
		.spool = sa_spool_create(),
		.tables = sa_source_tables_create(),
		.received_scn = start,
		.reconnect = reconnect,
		.reconnect_argument = argument,
	};
	return intake;
}

static void
spool_truncate(SaIntake *intake, StringInfo message, XLogRecPtr scn)
{
	static const char kind = LOGICAL_REP_MSG_TRUNCATE;
	bool cascade;
	bool restart_identity;
	List *ids = logicalrep_read_truncate(message, &cascade, &restart_identity);

	for (int i = 0; i < list_length(ids); i++)
	{
		int flags = (restart_identity ? SA_RESTARTS_IDENTITY : 0) |
					(i + 1 < list_length(ids) ? SA_HAS_MORE_TABLES : 0);

		sa_spool_append(intake->spool,
						&(SaSpoolRecord){&kind, 1, flags,
										 sa_table_of_truncate(intake->tables, list_nth_oid(ids, i)),
										 scn});
	}
}

XLogRecPtr
sa_end_of_commit(StringInfo body)
{
	LogicalRepCommitData commit;

	logicalrep_read_commit(body, &commit);
	return commit.end_lsn;
}

static void
spool_message(SaIntake *intake, StringInfo message, XLogRecPtr scn)
{
	SaSpoolRecord record = {message->data + message->cursor, message->len - message->cursor,
							.scn = scn};
	SaArrival *arrival = &intake->arrival;

	switch (pq_getmsgbyte(message))
	{
		case LOGICAL_REP_MSG_RELATION:
			intake->last_description_offset = sa_spool_end(intake->spool);
			sa_decode_relation(intake->tables, message);
			return;
		case LOGICAL_REP_MSG_TRUNCATE:
			spool_truncate(intake, message, scn);
			break;
		case LOGICAL_REP_MSG_INSERT:
		case LOGICAL_REP_MSG_UPDATE:
		case LOGICAL_REP_MSG_DELETE:
			record.subject = sa_table_of_row(intake->tables, pq_getmsgint(message, sizeof(Oid)));
			break;
		case LOGICAL_REP_MSG_BEGIN:
			*arrival = (SaArrival){.is_under_way = true, .commit_scn = pq_getmsgint64(message)};
			intake->is_behind = sa_wire.is_in_backlog ||
								sa_wire.sent_time - pq_getmsgint64(message) > BEHIND_MICROSECONDS;
			break;
		case LOGICAL_REP_MSG_COMMIT:
			arrival->is_under_way = false;
			intake->received_scn = sa_end_of_commit(message);
			break;
		case LOGICAL_REP_MSG_ORIGIN:
			break;
		case LOGICAL_REP_MSG_MESSAGE:
			if (!arrival->is_under_way)
				return;
			break;
		case LOGICAL_REP_MSG_TYPE:
			return;
		default:
			ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
					errmsg("the source sent a message of the unknown kind %d", record.data[0]));
	}
	arrival->messages++;
	arrival->last_scn = scn;
	if (record.data[0] != LOGICAL_REP_MSG_TRUNCATE)
		sa_spool_append(intake->spool, &record);
}

/* Whether a message is one that a new connection is sure to send again. */
static bool
is_repeatable(char kind)
{
	return kind != LOGICAL_REP_MSG_RELATION && kind != LOGICAL_REP_MSG_TYPE;
}

/* Passes over a message that the spool has already, but follows its descriptions of tables. */
static void
pass_over_message(SaIntake *intake, StringInfo message, XLogRecPtr scn)
{
	SaArrival *arrival = &intake->arrival;
	char kind = (char) pq_getmsgbyte(message);
	bool is_same = kind != LOGICAL_REP_MSG_COMMIT;

	if (kind == LOGICAL_REP_MSG_RELATION)
		sa_decode_relation(intake->tables, message);
	else if (kind == LOGICAL_REP_MSG_BEGIN)
		is_same = (XLogRecPtr) pq_getmsgint64(message) == arrival->commit_scn;
	else if (sa_is_row_message(kind))
		(void) sa_table_of_row(intake->tables, pq_getmsgint(message, sizeof(Oid)));
	else if (kind == LOGICAL_REP_MSG_MESSAGE && (pq_getmsgbyte(message) & 1) == 0)
		return; /* It belongs to no transaction. */
	if (is_repeatable(kind) && --arrival->messages_to_pass == 0 && arrival->messages > 1)
		is_same &= scn == arrival->last_scn;
	if (!is_same)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the source sent another transaction after the reconnection"),
				errhint("The apply starts the transaction over by itself."));
}

static bool
receive_message(SaIntake *intake)
{
	StringInfoData message;
	XLogRecPtr scn;

	if (!sa_wire_read(&message, &scn))
		return false;
	if (intake->arrival.messages_to_pass > 0)
		pass_over_message(intake, &message, scn);
	else
		spool_message(intake, &message, scn);
	return true;
}

/*
 * The apply has stalled in a transaction, and one side has hung up. The work done is kept: a new
 * connection sends the transaction again, and all of it is taken at once, in case of another stall.
 */
static void
resume_transaction(SaIntake *intake)
{
	intake->reconnect(intake->reconnect_argument, intake->received_scn);
	intake->last_description_offset = sa_spool_end(intake->spool);
	intake->arrival.messages_to_pass = intake->arrival.messages;
	while (intake->arrival.is_under_way)
	{
		CHECK_FOR_INTERRUPTS();
		if (!receive_message(intake))
			sa_wire_wait(1000, SA_WAIT_RECEIVE);
	}
}

static bool
can_resume(const SaIntake *intake, const SaError *error)
{
	return intake->arrival.is_under_way && IsTransactionState() && sa_wire_has_stalled() &&
		   ERRCODE_TO_CATEGORY(error->sqlstate) == ERRCODE_CONNECTION_EXCEPTION;
}

/* Returns false if no message has arrived, or if it has set the failure. */
static bool
try_to_receive(SaIntake *intake, bool is_resuming)
{
	MemoryContext memory = CurrentMemoryContext;
	volatile bool has_arrived = true;

	PG_TRY();
	{
		if (is_resuming)
			resume_transaction(intake);
		else
			has_arrived = receive_message(intake);
	}
	PG_CATCH();
	{
		intake->failure = sa_error_capture(GetMemoryChunkContext(intake));
		MemoryContextSwitchTo(memory);
		FlushErrorState();
		has_arrived = false;
	}
	PG_END_TRY();
	return has_arrived;
}

bool
sa_intake_receive(SaIntake *intake)
{
	if (intake->failure == NULL)
	{
		bool has_arrived = try_to_receive(intake, false);

		if (intake->failure && can_resume(intake, intake->failure))
		{
			intake->failure = NULL;
			has_arrived = try_to_receive(intake, true);
		}
		if (intake->failure == NULL)
			return has_arrived;
	}
	ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
			errmsg("the stream has ended: %s", intake->failure->message));
}

/* A reader that waits on the socket costs a busy sender a wake-up for every message. */
void
sa_intake_receive_or_wait(SaIntake *intake)
{
	if (sa_intake_receive(intake))
		return;
	if (intake->is_behind || intake->arrival.messages > MESSAGES_BEFORE_NAPPING)
	{
		sa_wire_nap();
		if (sa_intake_receive(intake))
			return;
	}
	sa_wire_wait(1000, SA_WAIT_RECEIVE);
}
