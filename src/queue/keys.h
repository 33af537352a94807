/*
 * What queued entries touch, and so which must wait for which.
 *
 * An entry has a key for each row that it touches, and marks for each table. Rows and tables are
 * known by 64-bit hashes: a collision can only hold a transaction that need not wait. Row hashes
 * compare only under one key signature, which stands for the key's columns and types.
 *
 * The view dba_apply_error derives blocked_by from the same rules as sa_keys_find_blocker.
 */
#ifndef SA_QUEUE_KEYS_H
#define SA_QUEUE_KEYS_H

#include "utils/hsearch.h"

#include "catalog/access.h"
#include "catalog/appender.h"

#define SA_MARK_TOUCHES 0	  /* the entry touches the table */
#define SA_MARK_WHOLE_TABLE 1 /* it touches every row */
#define SA_MARK_WAITS 2		  /* it waits for every earlier entry that touches the table */
#define SA_MARK_COUNT 3

/* Stands for a live transaction, which comes after every entry. */
#define SA_NOT_QUEUED PG_INT64_MAX

typedef struct SaQueueKey
{
	int64 entry_id;
	int64 table_hash;
	int64 row_hash; /* or a mark */
	int64 signature;
} SaQueueKey;

extern int64 sa_table_hash(const char *apply_name, const char *owner, const char *name);

/* Finds the latest entry before `key` that has the same table and row hash. */
extern bool sa_keys_find_earlier(SaQueueKey key, SaQueueKey *earlier);

/*
 * Returns an entry that this one waits for, or 0. `executed`, if not NULL, has as keys the entries
 * that this transaction has executed: knowing them keeps a long run on one row linear.
 */
extern int64 sa_keys_find_blocker(int64 entry_id, HTAB *executed);

extern HTAB *sa_executed_set_create(void);

extern SaAppender *sa_keys_open(void);
extern void sa_keys_add(SaAppender *keys, SaQueueKey key);

/* Locks the entries that touch a table and removes their keys for it. Returns their ids as text. */
extern List *sa_keys_remove_table(int64 table_hash);

#endif
