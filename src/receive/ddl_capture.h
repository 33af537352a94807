/*
 * What an apply asks the capture at its source. Callers are in a transaction.
 */
#ifndef SA_DDL_CAPTURE_H
#define SA_DDL_CAPTURE_H

#include "receive/connection.h"

/*
 * The key that signs the source's DDL, in hex; NULL if the apply replicates none. Raises 55000 if
 * the capture is not at work, or has a new key that the apply's role may not read.
 */
extern const char *sa_capture_key(SaConnection *connection, const char *apply_name);

/* An SaFetchDefinitions. */
extern List *sa_table_definitions(const char *apply_name, const char *owner, const char *name);

#endif
