/*
 * Getting from a partitioned table to its partitions. Each partition is a target of its own, so
 * that nothing is set up anew for a row, however many partitions there are.
 *
 * Cells are parsed, and in the root's layout. The partitions returned are locked, and are those
 * that a statement would choose if it began now.
 */
#ifndef SA_PARTITION_H
#define SA_PARTITION_H

#include "write/row.h"

/*
 * The table that stores this row, which is the root itself unless that is partitioned. Returns NULL
 * if no partition takes the row, or if the cells lack a value that decides it.
 */
extern SaTarget *sa_leaf_for_row(SaTarget *root, SaCell *cells);

/* Every table that can store a row with this key, as a List of SaTarget. */
extern List *sa_leaves_for_key(SaTarget *root, const SaKey *key, SaCell *cells);

/* Locks nothing: the one table for this key, if it and its parents are open already, or NULL. */
extern SaTarget *sa_open_leaf_for_key(SaTarget *root, const SaKey *key, SaCell *cells);

/* Conversions between the layouts of a table and of a partition at any depth below it. */
extern SaCell *sa_row_to_partition(const SaTarget *root, SaTarget *partition, SaCell *cells);
extern SaCell *sa_row_from_partition(const SaTarget *root, SaTarget *partition, SaCell *cells);
extern const SaKey *sa_key_to_partition(const SaTarget *root, SaTarget *partition,
										const SaKey *key);

#endif
