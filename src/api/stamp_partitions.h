/*
 * Giving a new partition of a table under add_auto_cdr the replica identity that stamps need.
 */
#ifndef SA_STAMP_PARTITIONS_H
#define SA_STAMP_PARTITIONS_H

extern void sa_stamp_partitions_init(void);

#endif
