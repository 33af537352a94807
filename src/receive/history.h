/*
 * Whether the source's WAL is still the WAL that an apply's position points into, and whether its
 * slot still holds everything from there on. Callers are in a transaction.
 */
#ifndef SA_HISTORY_H
#define SA_HISTORY_H

#include "receive/source.h"

typedef struct SaGapCheck
{
	SaConnection *connection;
	const SaSourceIdentity *source;
	const char *apply_name;
	const char *slot_name;
	const SaBookmark *bookmark;
} SaGapCheck;

/* Where the source's current timeline left an earlier one; invalid if it never was on that. */
extern XLogRecPtr sa_source_fork_point(SaConnection *connection, TimeLineID current,
									   TimeLineID ancestor);

/*
 * Says why the source's WAL is not the WAL that the bookmark points into: another system, or one
 * that has lost part of its past. NULL if it is. Raises 57P03 if a standby may yet get there.
 */
extern const char *sa_source_divergence(const SaGapCheck *check);

/*
 * Raises SA005 unless reading the slot from the bookmark skips nothing, 57P03 while a standby is
 * not ready to be read, and 55006 while another reader has the slot.
 */
extern void sa_source_check_gap(const SaGapCheck *check);

/*
 * The same for the worker of that run, which also notes what later checks need. Before it raises a
 * rewind, it commits the caller's transaction.
 */
extern void sa_check_source_history(const SaGapCheck *check, const char *run_id);

#endif
