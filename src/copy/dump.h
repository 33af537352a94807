/*
 * Running this server's own pg_dump against a source.
 */
#ifndef SA_DUMP_H
#define SA_DUMP_H

#include "receive/connection.h"

/*
 * Returns the definitions that pg_dump writes for the database of this idle connection, less
 * publications, subscriptions and this product's schemas. `arguments` is a List of further ones,
 * such as "--table=x". Raises 58000 with pg_dump's message if that fails.
 */
extern char *sa_dump(SaConnection *connection, const List *arguments);

#endif
