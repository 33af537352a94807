/*
 * What lets an apply write through the fence of a cutover. The fence is in sql/api/74_fence.sql.
 */
#ifndef SA_FENCE_H
#define SA_FENCE_H

/* For _PG_init: defines the read-only setting streams_apply.is_applying. */
extern void sa_fence_init(void);

#endif
