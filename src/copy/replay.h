/*
 * Applying the changes that were parked while a table was being copied.
 */
#ifndef SA_REPLAY_H
#define SA_REPLAY_H

#include "apply/applier.h"

/*
 * For the leader, between groups: applies the earliest parked transactions of these tables as if
 * they had just arrived, but only for a moment, so that the stream does not fall behind. `tables`
 * is as for sa_parked_open. Returns false if time ran out.
 */
extern bool sa_replay_parked(SaApplier *applier, const char *tables);

#endif
