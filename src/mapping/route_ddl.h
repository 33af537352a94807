/*
 * Filtering DDL, and finding the destination tables that it touches.
 */
#ifndef SA_ROUTE_DDL_H
#define SA_ROUTE_DDL_H

#include "catalog/settings.h"

/* Gives DDL as received its shape and its full description. Returns false to leave it out. */
extern bool sa_route_ddl(const SaSettings *settings, XLogRecPtr commit_scn, SaChange *change);

#endif
