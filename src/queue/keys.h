/*
 * What queued entries touch, and so which must wait for which.
 *
 * An entry has a key for each row that one of its messages touches, and marks for each table. Rows
 * and tables are known by 64-bit hashes: a collision can only hold a transaction that need not
 * wait. Row hashes compare only under one key signature, which stands for the key's columns and
 * types.
 *
 * Each key waits for the nearest earlier entry that has the key which awaited_by() in keys.c names.
 * That function is the one statement of who blocks whom.
 */
#ifndef SA_QUEUE_KEYS_H
#define SA_QUEUE_KEYS_H

#include "catalog/access.h"
#include "catalog/appender.h"
#include "catalog/relation.h"
#include "queue/ids.h"
#include "queue/scan.h"

#define SA_MARK_TOUCHES 0	  /* the entry touches the table */
#define SA_MARK_WHOLE_TABLE 1 /* it touches every row */
#define SA_MARK_WAITS 2		  /* it waits for every earlier entry that touches the table */
#define SA_MARK_COUNT 3

/* Stands for a live transaction, which comes after every entry. */
#define SA_NOT_QUEUED PG_INT64_MAX

#define SA_WHOLE_ENTRY 0
#define SA_ALL_MESSAGES (-1)

typedef struct SaQueueKey
{
	int64 entry_id;
	int64 table_hash;
	int64 row_hash; /* or a mark */
	int64 signature;
	int64 message_number; /* or SA_WHOLE_ENTRY */
} SaQueueKey;

/*
 * What a table's row key is chosen from, besides its definition and settings. Only the stream tells
 * the source's identity, so an SA_MARK_TOUCHES keeps it for those who retry or edit the entry.
 */
typedef struct SaKeyBasis
{
	SaTableName table;
	List *identity_columns;
} SaKeyBasis;

/* Rises when any process has changed the keys of entries that were queued before. */
extern uint64 sa_keys_version;

extern int64 sa_table_hash(const char *apply_name, const char *owner, const char *name);

/*
 * Finds the latest entry before `key` that has the same table and row hash. Unless `basis` is NULL,
 * it gets that key's basis, or NULL if it has none.
 */
extern bool sa_keys_find_earlier(SaQueueKey key, SaQueueKey *earlier, SaKeyBasis **basis);

/* Returns the first entry after `key` that has the same table and row hash, or 0. */
extern int64 sa_keys_find_later(SaQueueKey key);

/* All entries that have the table and row hash of `key`, in order. The snapshot may be NULL. */
extern SaIds sa_keys_holders(SaQueueKey key, Snapshot snapshot);

/* Returns an entry that this one waits for, or 0. */
extern int64 sa_keys_find_blocker(int64 entry_id);

/*
 * The nearest entry for each of its keys, in order. `tables` gets the hashes of the tables for all
 * of whose earlier entries it waits. A NULL snapshot means the latest.
 */
extern SaIds sa_keys_blockers(int64 entry_id, Snapshot snapshot, SaIds *tables);

/* Adds the entries up to `last_id` that wait for this very key, or would if it were stored. */
extern void sa_keys_add_waiters(SaQueueKey key, int64 last_id, SaIds *waiters);

/* Reading an entry's keys. The scan ends with sa_scan_close. */
extern SaQueueScan sa_keys_scan(int64 entry_id, int64 message_number);
extern bool sa_keys_next(SaQueueScan *scan, SaQueueKey *key);
extern SaKeyBasis *sa_keys_basis(const SaQueueScan *scan); /* NULL if the key has none */
extern void sa_keys_delete(SaQueueScan *scan);

extern void sa_keys_delete_entry(int64 entry_id);

/* `basis` may be NULL. */
extern SaAppender *sa_keys_open(void);
extern void sa_keys_add(SaAppender *keys, SaQueueKey key, const SaKeyBasis *basis);

/* Call after changing the keys of an entry that was queued before. */
extern void sa_keys_announce_change(void);

#endif
