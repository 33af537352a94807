/*
 * Keeping order behind queued transactions.
 */
#ifndef SA_ORDER_H
#define SA_ORDER_H

#include "queue/touches.h"

/* Why a transaction must wait. */
typedef struct SaHold
{
	int64 blocker;	   /* 0 if it need not */
	List *table_names; /* of SaTableName: for a violation, whose entries it waits for */
} SaHold;

/* For a live change: an entry that touches its row, or 0. Raises if the key has a bad value. */
extern int64 sa_blocker_of_change(SaSettings *settings, const SaChange *change);

/* The same for a whole live transaction, where a bad key touches its whole table. */
extern int64 sa_blocker_of_transaction(SaSettings *settings, SaChangeSource *source);

/* Whether an error may only be the effect of an earlier entry that has not been applied. */
extern bool sa_is_order_sensitive(int sqlstate);
extern SaHold sa_hold_for_violation(SaSettings *settings, int64 queue_position,
									const SaChange *culprit, const SaError *error);

extern SaError *sa_held_error(int64 blocker, SaError *earlier);

/* Stores what an entry waits for. Call it last whenever a transaction is queued, or stays so. */
extern void sa_record_hold(const SaSettings *settings, const SaHold *hold, int64 entry_id);

#endif
