/*
 * Many source transactions in one local one.
 *
 * A healthy stream sets no savepoint. When something fails, the whole group is rolled back and
 * played again from the spool, with savepoints from the failed transaction on for a while.
 */
#ifndef SA_GROUP_H
#define SA_GROUP_H

#include "worker/settle.h"

/* Opens the group if it is not open. */
extern void sa_group_open(SaSession *session);

/* Starts a source transaction in the open group, with no history. */
extern void sa_group_admit(SaSession *session, const SaTransaction *transaction);

/* Applies the stream's transaction in hand, or rolls the group back so that it comes again. */
extern void sa_group_apply(SaSession *session, SaChangeSource *received);

extern bool sa_group_is_full(const SaSession *session);

/* Returns false if the commit failed; its transactions then come again, one at a time. */
extern bool sa_group_commit(SaSession *session);

/* Commits the group with the status ABORTED, and exits. */
extern void sa_group_stop(SaSession *session, const SaSettlement *settlement,
						  XLogRecPtr commit_scn);

#endif
