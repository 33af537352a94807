/*
 * Tables whose rows Citus keeps in shards, or TimescaleDB in chunks.
 *
 * Both work by taking over SQL statements, so only SQL reaches those rows. Neither can lock every
 * row that it can change, and neither lets an UPDATE take a row to another shard or chunk.
 */
#ifndef SA_SHARDING_H
#define SA_SHARDING_H

#include "write/target.h"

/* Finds out whether the target is such a table, and which columns decide where a row is placed. */
extern void sa_describe_sharding(SaTarget *target);

/*
 * Whether the table that an error names is a shard or a chunk of this one. An error from another
 * node or from a compressed chunk names none, so an invalid `piece` counts too.
 */
extern bool sa_may_be_piece_of(Oid table, Oid piece);

/* Raises 0A000 if moving a row by DELETE and INSERT would harm the rows that reference it. */
extern void sa_require_movable_rows(const SaTarget *target);

#define sa_is_sharded(target) ((target)->is_hypertable || (target)->is_distributed)

#endif
