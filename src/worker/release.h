/*
 * Applying held transactions once nothing blocks them.
 */
#ifndef SA_RELEASE_H
#define SA_RELEASE_H

#include "worker/state.h"

/*
 * Between groups. Returns false if it should be called again soon: an entry was locked. If the
 * settings change meanwhile, it stops and leaves the session woken.
 */
extern bool sa_release_held_entries(SaSession *session);

#endif
