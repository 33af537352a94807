/*
 * Choosing between a stream and a fetch.
 */
#include "postgres.h"

#include "receive/lookout.h"
#include "receive/wire.h"
#include "worker/catch_up.h"

/* Giving up a running stream costs more than not starting one. */
#define STREAMING_BACKLOG_FACTOR 16

/*
 * A copy of a failover slot would not wait for the source's standbys. In this very database, a
 * fetch's snapshot would keep hot rows from being pruned.
 */
static bool
may_fetch(const SaSettings *settings)
{
	return settings->fetch_backlog && !settings->failover && !settings->source_is_local;
}

void
sa_start_receiving(const SaSession *session)
{
	SaWireRequest request = {session->connection, session->slot_name, session->publications,
							 session->applier->stored_scn};

	sa_wire_start(&request,
				  may_fetch(session->applier->settings)
					  ? sa_backlog_open(&request, session->applier->settings->min_backlog_bytes)
					  : NULL);
}

bool
sa_has_fallen_behind(const SaSession *session)
{
	const SaApplier *applier = session->applier;
	int64 min_bytes = STREAMING_BACKLOG_FACTOR * applier->settings->min_backlog_bytes;

	return may_fetch(applier->settings) && !sa_wire.is_in_backlog &&
		   sa_lookout_advises_fetching(applier->applied_scn, min_bytes);
}
