/*
 * Telling the source, and callers of wait_for_apply, how far the apply has come.
 *
 * The source hears only of positions that apply_state holds on disk. If it heard of more, a slot
 * that is ahead could no longer be told from a gap.
 */
#ifndef SA_FEEDBACK_H
#define SA_FEEDBACK_H

#include "worker/session.h"

typedef struct SaFeedback
{
	XLogRecPtr unconfirmed_scn; /* a stored position that waits for its flush */
	XLogRecPtr unconfirmed_at;
	bool are_parcels_out; /* then only followers store the position */
	uint64 ticket;
	XLogRecPtr ticket_scn;
	TimestampTz asked_time;		 /* when the source was last asked for a keepalive */
	TimestampTz source_scn_time; /* when it was last asked for its position */
	bool has_fallen_behind;		 /* so far that a new connection, which fetches, would be faster */
} SaFeedback;

/* Before streaming starts, over the session's own connection. */
extern void sa_feedback_start(SaSession *session, SaFeedback *feedback);

/* Between groups. Returns the milliseconds until it wants to be called again, if idle. */
extern long sa_give_feedback(SaSession *session, SaFeedback *feedback, bool is_idle);

/* Tells the source the stored position, if that is durable. */
extern void sa_confirm_durable(const SaApplier *applier);

#endif
