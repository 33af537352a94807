/*
 * An apply's settings, read in one snapshot, and what they come to for one table.
 */
#ifndef SA_SETTINGS_H
#define SA_SETTINGS_H

#include "nodes/pg_list.h"
#include "utils/hsearch.h"

#include "change/change.h"

typedef struct SaRoutine
{
	const char *owner; /* its schema */
	const char *name;
	struct SaRoutineCall *call; /* a cache of dispatch/handler.c */
} SaRoutine;

typedef struct SaSettings
{
	MemoryContext memory;
	uint64 version;
	const char *apply_name; /* NULL: only what is set for every apply, and none of the following */
	Oid apply_user;
	const char *origin_name;
	const char *source_database;
	bool source_is_local;

	bool disable_on_error;
	const char *search_path;
	int64 group_rows;
	int parallelism;
	bool suppress_triggers;
	bool local_origin_only;
	bool direct_write;
	int64 max_queued_transactions;
	const char *synchronous_commit;
	bool failover;
	int max_copy_workers;
	bool fetch_backlog;
	int64 min_backlog_bytes;

	bool replicates_ddl;
	bool has_refetches;
	uint64 edition;		   /* grows when sa_settings_follow_ddl changes the rows */
	uint64 rows_version;   /* the version that they then had */
	uint64 rollback_count; /* of the process, when that was last checked */

	bool has_retry_rules;
	SaRoutine *precommit_handler;
	List *rows;	  /* of SaSettingRow */
	HTAB *tables; /* of SaTableSettings */
} SaSettings;

/* A row of the view _setting, which says what the lists hold for each kind. */
typedef struct SaSettingRow
{
	const char *kind;
	const char *owner; /* empty for every schema */
	const char *name;  /* empty for every table */
	bool is_for_one_apply;
	int specificity; /* for one table, in the copies that sa_settings_covering makes */
	List *arguments;
	List *names;
	List *texts;
} SaSettingRow;

/* The routine that the first two arguments of a row name. */
extern SaRoutine *sa_routine_of(const SaSettingRow *row);

/* In lower case and without surrounding blanks. NULL stays NULL. */
extern const char *sa_normal_apply_name(const char *apply_name);

/* Reads the settings into a new child of `parent`. Raises 42704 for an unknown apply. */
extern SaSettings *sa_settings_load(const char *apply_name, MemoryContext parent);

/* Whether a setting may have changed, going by the invalidations accepted so far. */
extern bool sa_settings_are_stale(const SaSettings *settings);

/*
 * DDL can change the settings of tables in the midst of a source transaction, and a rollback can
 * take that back. These two read those again in place, if need be. The settings stay stale.
 */
extern void sa_settings_follow_ddl(SaSettings *settings);
extern void sa_settings_follow_rollback(SaSettings *settings);

/* Makes all that this process has loaded stale. */
extern void sa_settings_invalidate(void);

/* The session's current copy. It lasts at least until the end of the transaction. */
extern SaSettings *sa_settings_get(const char *apply_name);

/*
 * The rows that cover a table, the most specific first. `lineage` holds its SaTableName, followed
 * by those of the tables whose settings it inherits.
 */
extern List *sa_settings_covering(const SaSettings *settings, const List *lineage);

/* Of such rows, those of one kind, and the first of them or NULL. */
extern List *sa_rows_of_kind(const List *rows, const char *kind);
extern const SaSettingRow *sa_winning_row(const List *rows, const char *kind);

#endif
