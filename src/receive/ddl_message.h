/*
 * The messages of a source's capture of DDL. Any role there can emit any message, so each is
 * signed:
 *
 *     <HMAC-SHA-256 of the rest, in hex><kind> <XID> <WAL position when it was made> <description>
 */
#ifndef SA_DDL_MESSAGE_H
#define SA_DDL_MESSAGE_H

#include "access/xlogdefs.h"

#define SA_DDL_PREFIX "streams_apply.ddl"

typedef enum SaDdlMessageKind
{
	SA_DDL_STATEMENT = 'S',
	SA_DDL_TABLE_START = 'B',	  /* CREATE TABLE AS, whose rows follow */
	SA_DDL_EXTENSION_START = 'X', /* an extension's script, whose rows follow */
	SA_DDL_END = 'E'			  /* the statement that one of those two began */
} SaDdlMessageKind;

typedef struct SaDdlMessage
{
	/* As received. */
	const char *content;
	int length;
	XLogRecPtr scn;

	/* Once verified. The description is JSON in UTF-8, or empty if there is nothing to carry. */
	SaDdlMessageKind kind;
	const char *description;
	int description_length;
} SaDdlMessage;

/*
 * Returns why the message must be ignored, or NULL. `key` is in hex, and `previous_scn` is that of
 * the transaction's last accepted message.
 */
extern const char *sa_verify_ddl_message(SaDdlMessage *message, const char *key, TransactionId xid,
										 XLogRecPtr previous_scn);

/* The description in the database's encoding, or else one that says why it cannot be. */
extern const char *sa_ddl_description(const char *utf8, int length);

#endif
