/*
 * A Bloom filter over the table error_key, which spares most live changes their index probe.
 *
 * It must never lack a key. So it is only for the worker, which alone adds its apply's entries. It
 * is dropped when a stored entry gets other keys, and it keeps deleted keys, since a rollback may
 * bring them back.
 */
#ifndef SA_KEY_FILTER_H
#define SA_KEY_FILTER_H

/* False only if no entry has this key. */
extern bool sa_key_filter_may_hold(int64 table_hash, int64 row_hash);

/* Call for every key that is stored. */
extern void sa_key_filter_add(int64 table_hash, int64 row_hash);

/* Call when entries may have gone. */
extern void sa_key_filter_forget(void);

#endif
