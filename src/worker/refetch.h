/*
 * Fetching again the rows of tables that DDL has changed without streaming them.
 *
 * A repair needs the stream to go on until it reaches a snapshot of the source, so a helper drives
 * it.
 */
#ifndef SA_REFETCH_H
#define SA_REFETCH_H

#include "apply/applier.h"

/*
 * Between groups: has a helper run while a table needs one. Returns in how many milliseconds to
 * call again at the latest.
 */
extern long sa_refetch_advance(const SaApplier *applier);

#endif
