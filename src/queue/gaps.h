/*
 * Ranges of entries in which a key is known not to occur.
 *
 * A deleted key stays in the index until VACUUM. While a long run of entries on one row is being
 * executed, each would step over the keys of all those before it, and the run would take quadratic
 * time. So a process remembers the range that it last found empty, and jumps it the next time.
 */
#ifndef SA_QUEUE_GAPS_H
#define SA_QUEUE_GAPS_H

/* No entry with an id above `after` and up to `last` has the key. */
typedef struct SaGap
{
	int64 after;
	int64 last;
} SaGap;

/* Both ends are 0 if none is known. */
extern SaGap sa_gap_of(int64 table_hash, int64 row_hash);
extern void sa_gap_note(int64 table_hash, int64 row_hash, SaGap gap);

/* Call when keys may have been added to older entries. */
extern void sa_gaps_forget(void);

/* Call for a deleted key, which a rollback would bring back. */
extern void sa_gaps_note_deletion(void);

#endif
