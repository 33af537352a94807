/*
 * Differences between PostgreSQL 15 and 18. No other file tests the server's version.
 */
#ifndef SA_COMPAT_H
#define SA_COMPAT_H

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "streams_apply builds on PostgreSQL 15 to 18"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

/* Replication connections and origins */

/* Hooks */

/* Privileges */

/* The executor */

#endif
