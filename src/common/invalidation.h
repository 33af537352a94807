/*
 * Hearing of changes to relations.
 *
 * A process has room for ten relcache callbacks, of which the server and Citus can take eight. So
 * the whole extension shares one.
 */
#ifndef SA_INVALIDATION_H
#define SA_INVALIDATION_H

#include "utils/inval.h"

/* In place of CacheRegisterRelcacheCallback. The callback's Datum argument is 0. */
extern void sa_watch_relations(RelcacheCallbackFunction callback);

#endif
