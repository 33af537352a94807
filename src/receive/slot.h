/*
 * Creating and dropping a slot at the source so that it follows the local transaction.
 */
#ifndef SA_SLOT_H
#define SA_SLOT_H

#include "receive/connection.h"

/* A connection, and what it takes to make another. */
typedef struct SaSourceLink
{
	SaConnection *connection;
	const char *conninfo;
	const char *apply_name;
} SaSourceLink;

/*
 * Both take the connection over, leaving NULL in the link. Creation waits for every transaction
 * that has written at the source, and returns the slot's position.
 */
extern XLogRecPtr sa_create_source_slot(SaSourceLink *link, const char *slot_name);
extern void sa_drop_source_slot_at_commit(SaSourceLink *link, const char *slot_name);

/* Whether this transaction will drop a slot of that name. */
extern bool sa_source_slot_is_doomed(const char *slot_name);

#endif
