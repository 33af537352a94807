/*
 * Finding dependencies that no key shows.
 *
 * Two writes of one row meet at its lock. But a handler, a trigger or a foreign key may also read
 * what an earlier transaction has yet to commit, and would get a stale answer with no error. So a
 * follower notes the tables that it reads through SQL and the tables that it writes. When its turn
 * comes, its work stands only if nothing that it read has been written since it began.
 *
 * The default write's own search for its row is not noted. If that finds the row, it locks it; and
 * anything else that it may find counts as a surprise, as does an error that a handler catches.
 */
#ifndef SA_FOOTPRINT_H
#define SA_FOOTPRINT_H

#include "port/atomics.h"

#define SA_TABLE_BUCKETS 4096

/* In shared memory. Tables that share a bucket can only cost a false alarm. */
typedef struct SaWriteHistory
{
	pg_atomic_uint64 commits;
	uint64 last_writer[SA_TABLE_BUCKETS];
	uint64 last_ddl;
} SaWriteHistory;

/* Once, in a follower: installs the hooks. */
extern void sa_footprint_init(SaWriteHistory *history);

/* Before a local transaction takes its first snapshot. */
extern void sa_footprint_begin(void);

/* Before the commit, in the follower's turn. */
extern bool sa_footprint_is_current(void);

/* After the commit, still in its turn. */
extern void sa_footprint_publish(void);

#endif
