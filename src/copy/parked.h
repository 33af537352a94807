/*
 * Changes that wait in the table parked_change until their table has been copied.
 *
 * They are stored in the local transaction that moves the position past them, and deleted in the
 * one that applies them, so each is applied exactly once. Callers are in a transaction.
 */
#ifndef SA_PARKED_H
#define SA_PARKED_H

#include "change/change.h"

typedef struct SaParker SaParker;

/* Stores some of one source transaction's changes, in order, as they were received. */
extern SaParker *sa_parker_open(const char *apply_name, const SaTransaction *transaction);
extern void sa_parker_add(SaParker *parker, const SaChange *change);
extern void sa_parker_close(SaParker *parker);

typedef struct SaParked SaParked;

/*
 * The earliest parked transactions of some tables that committed below `limit`; not all, if there
 * are many. `tables` is a JSON array of objects with the keys "owner" and "name". The result is in
 * the current memory context, which must last until what was applied from it has been committed.
 */
extern SaParked *sa_parked_open(const char *apply_name, const char *tables, XLogRecPtr limit,
								bool foreign_keys_act);
extern int sa_parked_count(const SaParked *parked);

/* Those tables' changes in one of the transactions, valid until the next call. */
extern SaChangeSource *sa_parked_transaction(SaParked *parked, int position);
extern void sa_parked_delete(const SaParked *parked, int position);

#endif
