/*
 * The worker's side of a cut; see channel.h.
 */
#ifndef SA_PAUSE_H
#define SA_PAUSE_H

#include "apply/applier.h"
#include "receive/stream.h"

/*
 * To be asked before each live transaction, and with NULL when none has arrived. After false the
 * transaction counts as applied. After true, commit all that came before it and call sa_pause.
 */
extern bool sa_pause_is_due(const SaChangeSource *next);

/* Between groups. Afterwards the stream's transaction in hand has to be fetched again. */
extern void sa_pause(SaApplier *applier, SaStream *stream);

#endif
