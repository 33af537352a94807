/*
 * A destination table, as one role writes to it.
 *
 * What is known about a target lasts until an invalidation. Its relation stays open until the
 * transaction ends, a utility command runs, locks run short, or a savepoint that opened or was
 * using it rolls back.
 * Between two writes a target holds no buffer pin, so any savepoint may come and go there.
 */
#ifndef SA_TARGET_H
#define SA_TARGET_H

#include "fmgr.h"
#include "lib/ilist.h"
#include "nodes/parsenodes.h"
#include "utils/rel.h"
#include "utils/resowner.h"
#include "utils/typcache.h"

#include "common/compat.h"
#include "write/input.h"

/* Columns are known by position: the attribute number less one. */
typedef struct SaColumn
{
	SaInput input;
	SaOutput output;
	TypeCacheEntry *type; /* of the base type, with equality, ordering and hashing if it has them */
	bool has_one_image;	  /* values that read the same have the same bytes */
	bool has_loose_collation;
} SaColumn;

typedef enum SaKeyKind
{
	SA_KEY_UNIQUE,
	SA_KEY_SUBSTITUTE, /* from set_key_columns; nothing makes it unique */
	SA_KEY_ALL_VALUES  /* matched exactly; of several rows, any one */
} SaKeyKind;

typedef struct SaEquality
{
	Oid operator_id; /* invalid if the type has no equality */
	Oid collation;
} SaEquality;

typedef struct SaKey
{
	SaKeyKind kind;
	const char *index_name; /* if unique */
	int count;
	int *positions;
	const char *condition; /* what else the row must meet, or NULL; only an SQL search obeys it */
	const SaEquality *equalities; /* the index's, for each column; NULL if the columns' own */
	bool is_partial;			  /* all values, but known to be only part of the source's row */
	List *maybe_null; /* names of other columns; of several rows, the one with most NULLs there */
} SaKey;

typedef struct SaTargetId
{
	Oid relation;
	Oid invoker; /* apply_user, or whoever calls execute_lcr */
	bool is_default_write;
	bool via_parent; /* reached as a partition, so the parent's privileges count */
} SaTargetId;

typedef struct SaTarget
{
	SaTargetId id;
	uint64 serial;
	MemoryContext memory;
	const char *owner_name; /* its schema */
	const char *name;
	const char *sql_name;
	char kind;
	TupleDesc descriptor; /* a copy, so that slots pin nothing */
	SaColumn *columns;
	int *positions_by_name;
	int live_column_count;
	bool has_domains;
	bool has_reading_checks; /* see volatility.h */
	int index_count;
	List *unique_keys;		  /* the replica identity's, then the primary key's */
	const char *stamp_column; /* NULL unless add_auto_cdr has prepared the table */

	Oid writer;
	Oid checked_role;
	AclMode privileges; /* checked_role's, on the whole table */
	bool has_row_security;

	int replication_role; /* under which the next five were decided */
	bool fires_triggers;
	bool fires_before_update; /* for each row, as does the next */
	bool fires_before_delete;
	bool needs_sql;
	bool has_rules; /* that act */

	/* See sharding.h. */
	bool is_hypertable;
	bool is_distributed;
	Bitmapset *placement_columns;

	/* Caches, each filled by the file named, in `memory`. */
	struct SaExecutor *executor;		 /* executor.c */
	List *lookups;						 /* lookup.c */
	struct SaPartitioning *partitioning; /* partition.c */
	List *plans;						 /* sql.c */

	/* The rest belongs to target_cache.c, but for has_buffered_rows. */
	bool is_valid;
	bool is_cached;
	bool has_buffered_rows;
	bool has_locked_indexes;
	Relation relation; /* NULL while closed */
	uint64 open_serial;
	MemoryContext open_memory;
	ResourceOwner resources;
	SubTransactionId opened_in;
	dlist_node open_link;
	uint64 use; /* 0 while idle */
	SubTransactionId used_in;
	dlist_node use_link;
} SaTarget;

#define sa_attribute(target, position) TupleDescAttr((target)->descriptor, position)
#define sa_is_always_identity(target, position)                                                    \
	(sa_attribute(target, position)->attidentity == ATTRIBUTE_IDENTITY_ALWAYS)

/* From PostgreSQL 18 on a generated column can be virtual: it is computed when it is read. */
#define sa_is_virtual(target, position)                                                            \
	(sa_attribute(target, position)->attgenerated != '\0' &&                                       \
	 sa_attribute(target, position)->attgenerated != ATTRIBUTE_GENERATED_STORED)

/* Fills in everything above the caches, in the current memory context. Raises if it is forbidden.
 */
extern void sa_target_describe(SaTarget *target, Relation relation);

extern int sa_target_find_column(const SaTarget *target, const char *name); /* -1 if absent */
extern int sa_target_column(const SaTarget *target, const char *name);		/* raises if absent */
pg_noreturn extern void sa_raise_missing_column(const SaTarget *target, const char *name);

/* Raises 42501 unless checked_role has the privilege on the table or on that column. */
extern void sa_target_require(const SaTarget *target, AclMode privilege, int position);
#define SA_WHOLE_TABLE (-1)

#endif
