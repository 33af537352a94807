/*
 * The error queue and the discards.
 *
 * Only an apply's worker adds entries. Whoever executes, changes or removes one first locks its row
 * in error_entry.
 */
#ifndef SA_ENTRIES_H
#define SA_ENTRIES_H

#include "catalog/table_settings.h"
#include "common/error.h"
#include "queue/ids.h"

/* The entries `e` whose `id` is in $1. OFFSET leaves the planner no join but a probe for each. */
#define SA_FROM_ENTRIES                                                                            \
	" FROM unnest($1::bigint[]) AS id,"                                                            \
	" LATERAL (SELECT * FROM streams_apply.error_entry"                                            \
	"  WHERE local_transaction_id = id OFFSET 0) AS e"

/* Why a transaction is queued. */
typedef struct SaQueueReason
{
	bool is_held;
	const SaError *error;
	int64 message_number; /* 0 if no one row failed */
	SaConflictType conflict_type;
} SaQueueReason;

typedef struct SaQueueEntry
{
	SaChangeSource source; /* its LCRs */
	int64 id;
	bool is_held;
	bool waits_are_stored;
	int64 message_count; /* with those that have been left out */
	int64 position;		 /* the number of the message that was read last */
	int64 marked_position;
} SaQueueEntry;

/* Longer than any queue, for a length that is only counted once it matters. */
#define SA_QUEUE_NOT_COUNTED (PG_INT64_MAX / 2)

extern int64 sa_queue_length(const char *apply_name);
extern bool sa_queue_is_empty(const char *apply_name);
extern bool sa_queue_has_entry(int64 id);
extern SaIds sa_queue_entries(const List *apply_names);

/* Stores all that the source holds, from its start. Returns the entry's id. */
extern int64 sa_queue_add(SaChangeSource *source, SaQueueReason reason);

/*
 * Locks an entry. Returns NULL if it is gone or, unless `wait`, if another transaction has it
 * locked.
 */
extern SaQueueEntry *sa_queue_lock(int64 id, bool wait);
extern void sa_queue_record_failure(const SaQueueEntry *entry, SaQueueReason reason);
extern void sa_queue_remove(const SaQueueEntry *entry);

/* One stored LCR. Raises 42704 if the entry has no such message. */
extern Datum sa_queue_message(int64 id, int64 message_number);

/* The message's keys are the caller's concern. */
extern void sa_queue_replace_message(const SaQueueEntry *entry, int64 message_number, Datum lcr);

extern void sa_discard(const char *apply_name, Datum lcr, const SaError *error);

#endif
