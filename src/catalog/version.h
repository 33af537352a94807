/*
 * Whether the library and this database's schema are of the same release.
 *
 * They differ between a restart and ALTER EXTENSION UPDATE. The library then touches no private
 * table, since it knows only its own release's.
 */
#ifndef SA_VERSION_H
#define SA_VERSION_H

#include "common/error.h"

extern void sa_version_init(void);

/* The error (55000) that says how they differ; NULL if they do not, or if there is no schema. */
extern SaError *sa_version_mismatch(void);

/* Raises that error. It is cheap enough to call for each statement. */
extern void sa_require_same_version(void);

#endif
