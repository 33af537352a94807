/*
 * The error queue and the discards.
 *
 * Only an apply's worker adds entries. Whoever executes, changes or removes one first locks its row
 * in error_entry.
 */
#ifndef SA_ENTRIES_H
#define SA_ENTRIES_H

#include "change/change.h"
#include "common/error.h"

/* Why a transaction is queued. */
typedef struct SaQueueReason
{
	bool is_held;
	const SaError *error;
	int64 message_number; /* 0 if no one row failed */
} SaQueueReason;

typedef struct SaQueueEntry
{
	SaChangeSource source; /* its LCRs */
	int64 id;
	bool is_held;
	int64 message_count;
	int64 position;
	int64 marked_position;
} SaQueueEntry;

extern int64 sa_queue_length(const char *apply_name);

/* Stores all that the source holds, from its start. Returns the entry's id. */
extern int64 sa_queue_add(SaChangeSource *source, SaQueueReason reason);

/*
 * Locks an entry. Returns NULL if it is gone or, unless `wait`, if another transaction has it
 * locked.
 */
extern SaQueueEntry *sa_queue_lock(int64 id, bool wait);
extern void sa_queue_record_failure(const SaQueueEntry *entry, SaQueueReason reason);
extern void sa_queue_remove(const SaQueueEntry *entry);

extern void sa_discard(const char *apply_name, Datum lcr, const SaError *error);

#endif
