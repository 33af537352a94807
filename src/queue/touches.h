/*
 * Storing what entries touch, and keeping that true when a table's key changes meaning.
 *
 * A key changes meaning when its table is created, altered or restored, or is given other key
 * columns. Hashes made before then do not compare with those made after. So whoever notices, the
 * worker or a retry, aligns the table: it hashes the queued changes again. Their earlier row hashes
 * stay, so two changes that were once of the same row keep their order under any later key.
 */
#ifndef SA_QUEUE_TOUCHES_H
#define SA_QUEUE_TOUCHES_H

#include "queue/entries.h"
#include "queue/row_hash.h"

/* The rows that a change touches. */
typedef struct SaTouch
{
	const SaChange *change;
	SaTableSettings *table;
	SaRowKey key;
	int count; /* 0: the whole table */
	int64 hashes[2];
} SaTouch;

/* What the queue holds for one table. */
typedef struct SaQueuedTable
{
	int64 hash;
	uint64 epoch;
	bool is_touched;
	bool is_touched_whole;
	int64 signature; /* of its latest entry */

	/* What was last marked, so that repeats are left out. */
	int64 marked_entry;
	int64 marked_signature;
	int64 marked_source;
} SaQueuedTable;

extern void sa_order_init(void);

/* Call when entries may have come or gone. */
extern void sa_order_forget(void);

extern const SaQueuedTable *sa_queued_table(SaTableSettings *table);

/* For a live change. A bad key raises if `may_raise`, and otherwise touches the whole table. */
extern SaTouch sa_touch_of(SaSettings *settings, const SaChange *change, bool may_raise);

/* Makes the hashes that are stored for the table compare with this touch's. */
extern void sa_align_table(const SaTouch *touch);

/* Aligns the tables of a locked entry with their present keys. Returns whether any needed it. */
extern bool sa_align_entry(SaSettings *settings, int64 entry_id);

/* Stores what a newly queued transaction touches. */
extern void sa_record_touches(SaSettings *settings, SaChangeSource *source, int64 entry_id);

/* Replaces the keys of one message of a locked entry. A NULL change touches nothing. */
extern void sa_replace_touch(SaSettings *settings, int64 entry_id, int64 message_number,
							 const SaChange *change);

/* The first entry with a change that came from the one table or goes to the other, or 0. */
extern int64 sa_first_entry_touching(const char *apply_name, const char *source_owner,
									 const char *source_name, const char *owner, const char *name);

/* Visits a source's changes from its start, until the visitor returns false. */
typedef bool (*SaChangeVisitor)(const SaChange *change, void *argument);
extern void sa_visit_changes(SaChangeSource *source, SaChangeVisitor visit, void *argument);

#endif
