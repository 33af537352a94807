/*
 * Applying held transactions once nothing blocks them.
 */
#ifndef SA_RELEASE_H
#define SA_RELEASE_H

#include "worker/state.h"

/* Between groups. Returns false if it should be called again soon: an entry was locked. */
extern bool sa_release_held_entries(SaSession *session);

#endif
