/*
 * A side connection: a second one to the server that a first has reached, for questions that the
 * first cannot ask just now.
 *
 * No call here waits, raises or needs a transaction. It connects when there is a question, and
 * backs off after a failure. It goes with the memory context in which it was created.
 */
#ifndef SA_SIDE_H
#define SA_SIDE_H

#include "receive/connection.h"

typedef struct SaSide SaSide;

typedef struct SaSideAnswer
{
	TimestampTz asked_time;
	int sqlstate; /* of the statement's error, or 0 */
	char **row;	  /* the first, or NULL; valid until the next call */
} SaSideAnswer;

extern SaSide *sa_side_create(const SaConnection *first);

/* Call with the same question until it returns true. A failure of the connection only delays it. */
extern bool sa_side_ask(SaSide *side, const char *query, int column_count, SaSideAnswer *answer);

/* After a false sa_side_ask: how long until another may get further. */
extern long sa_side_delay_ms(const SaSide *side);

/* Whether the question has been sent, so that the next call cannot bring another. */
extern bool sa_side_has_asked(const SaSide *side);

/* Whether the source has refused the latest attempt because it is shutting down. */
extern bool sa_side_was_turned_away(const SaSide *side);

/* If the source has no ordinary connection to spare, the next question tries a walsender. */
extern void sa_side_insist(SaSide *side);

/* Closes the connection until the next question. */
extern void sa_side_close(SaSide *side);

#endif
