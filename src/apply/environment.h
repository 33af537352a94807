/*
 * The settings of an apply's process: the server's, and its apply's.
 */
#ifndef SA_ENVIRONMENT_H
#define SA_ENVIRONMENT_H

#include "apply/state.h"

/* Connects the process, and overrides what the database or the role has set that would break it. */
extern void sa_enter_database(Oid database, const char *apply_name);

/* Between groups: reads the apply's settings, and puts them in force. */
extern void sa_adopt_settings(SaApplier *applier);

/* For the leader: labels its commits with the apply's origin, from now on. */
extern void sa_adopt_origin(const SaApplier *applier);

#endif
