/*
 * The receiving side of a stream: it takes messages off the wire and appends them to the spool.
 */
#ifndef SA_INTAKE_H
#define SA_INTAKE_H

#include "common/error.h"
#include "receive/decode.h"
#include "receive/spool.h"

/* Flags of a spooled TRUNCATE, which has one record for each table. */
#define SA_RESTARTS_IDENTITY 1
#define SA_HAS_MORE_TABLES 2

/*
 * Starts the wire anew, on a new connection, at that position or a later idle one. It is called in
 * the midst of applying a transaction, and raises if it cannot.
 */
typedef void (*SaReconnect)(void *argument, XLogRecPtr position);

/* The transaction that began to arrive last. */
typedef struct SaArrival
{
	bool is_under_way;
	XLogRecPtr commit_scn;
	int64 messages; /* the repeatable ones */
	XLogRecPtr last_scn;
	int64 messages_to_pass; /* of those, after a reconnection */
} SaArrival;

typedef struct SaIntake
{
	SaSpool *spool;
	SaSourceTables *tables;
	SaArrival arrival;
	XLogRecPtr received_scn;	   /* the end of the last transaction that has wholly arrived */
	int64 last_description_offset; /* records up to here may need replaced descriptions */
	int64 aged_description_offset; /* the same, for those that are to be freed next */
	SaReconnect reconnect;
	void *reconnect_argument;
	const SaError *failure; /* it may have cost a message, so no later one may be read */
	bool is_behind;
} SaIntake;

/* In the current memory context. The wire has been started at `start`. */
extern SaIntake *sa_intake_create(XLogRecPtr start, SaReconnect reconnect, void *argument);

/* Returns false if no message has arrived. Raises class 08 once the intake has failed. */
extern bool sa_intake_receive(SaIntake *intake);
extern void sa_intake_receive_or_wait(SaIntake *intake);

/* The position after the transaction, from the body of its Commit message. */
extern XLogRecPtr sa_end_of_commit(StringInfo body);

#endif
