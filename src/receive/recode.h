/*
 * Converting a stream's messages to this database's encoding.
 *
 * The source could do that, but it would also convert the prefix of every logical message, whoever
 * has written it. One character that this database lacks would then stop the stream for good.
 */
#ifndef SA_RECODE_H
#define SA_RECODE_H

#include "receive/connection.h"

typedef struct SaRecoder SaRecoder;

/* In a transaction. Returns NULL if the source's texts need no conversion. */
extern SaRecoder *sa_recoder_create(const SaConnection *connection);

/* In a transaction. Gives a text in the source's encoding. */
extern char *sa_recode_for_source(const SaRecoder *recoder, const char *text);

/* From now on the source sends and expects its own encoding. */
extern void sa_recoder_take_over(const SaRecoder *recoder, SaConnection *connection);

/*
 * Replaces a pgoutput message by its converted form, valid until the next call. A logical message
 * stays as it is. Raises class 08 if a character has no equivalent.
 */
extern void sa_recode_message(SaRecoder *recoder, StringInfo message);

#endif
