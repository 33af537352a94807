/*
 * Getting from a partitioned table to its partitions. Each partition is a target of its own, so
 * that nothing is set up anew for a row, however many partitions there are.
 */
#ifndef SA_PARTITION_H
#define SA_PARTITION_H

#include "write/row.h"

/* Whether the key's columns decide the partition. */
extern bool sa_key_decides_partition(SaTarget *parent, const SaKey *key);

/* The child that parsed cells of the parent's layout belong in, or InvalidOid. */
extern Oid sa_route(SaTarget *parent, const SaCell *cells);
extern List *sa_partition_ids(SaTarget *parent);
extern SaTarget *sa_acquire_partition(const SaTarget *parent, Oid child);

/* Whether an update takes a row out of a foreign partition, or into one. */
extern bool sa_moves_foreign_row(SaTarget *root, SaCell *old_row, SaCell *new_row);

/* Conversions between the layouts of a table and of a partition at any depth below it. */
extern SaCell *sa_row_to_partition(const SaTarget *root, SaTarget *partition, SaCell *cells);
extern SaCell *sa_row_from_partition(const SaTarget *root, SaTarget *partition, SaCell *cells);
extern const SaKey *sa_key_to_partition(const SaTarget *root, SaTarget *partition,
										const SaKey *key);

#endif
