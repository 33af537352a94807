/*
 * A change as the C code sees it, and a source of changes.
 *
 * Values stay text here, so that a bad value or a missing table can still be handled and queued.
 */
#ifndef SA_CHANGE_H
#define SA_CHANGE_H

#include "access/xlogdefs.h"
#include "datatype/timestamp.h"

typedef enum SaCommand
{
	SA_INSERT,
	SA_UPDATE,
	SA_DELETE,
	SA_TRUNCATE,
	SA_DDL /* see ddl.h */
} SaCommand;

/* Of the commands on rows, by which handlers and counts are indexed. */
#define SA_COMMAND_COUNT (SA_TRUNCATE + 1)

typedef enum SaValueState
{
	SA_ABSENT, /* no part of this row image */
	SA_UNSENT, /* part of the new row, but the source left it out */
	SA_NULL,
	SA_PRESENT
} SaValueState;

#define SA_IS_KNOWN(state) ((state) >= SA_NULL)

typedef struct SaValue
{
	const char *text; /* zero-terminated, if SA_PRESENT */
	int length;
	SaValueState state;
} SaValue;

/* The table and the columns that a run of changes shares. */
typedef struct SaShape
{
	uint64 serial; /* unique in this process */
	const char *owner;
	const char *name;
	const char *source_owner; /* these two may be NULL */
	const char *source_name;
	int column_count;
	const char **columns; /* distinct */
	bool has_identity;	  /* the source has a replica identity, and it is known */
	bool *in_identity;	  /* if so, for each column */

	/* Caches, each filled by the part named, in `memory`. */
	MemoryContext memory;
	int *jsonb_order;				  /* change/lcr.c */
	struct SaTableSettings *settings; /* dispatch/ */
	struct SaBinding *bindings[2];	  /* write/binding.c */
	struct SaRoute *route;			  /* mapping/route.c */
	uint64 packed_in;				  /* parallel/pack.c */
	struct SaDetouredTable *detour;	  /* copy/detour.c */
	uint64 detour_version;
} SaShape;

typedef enum SaTransactionKind
{
	SA_DIRECT_CALL, /* one LCR that a user or a handler has passed */
	SA_LIVE_TRANSACTION,
	SA_QUEUED_TRANSACTION,
	SA_TABLE_COPY,
	SA_TABLE_REPAIR
} SaTransactionKind;

typedef struct SaTransaction
{
	const char *apply_name; /* these two may be NULL */
	const char *source_database;
	int64 id; /* at the source; 0 if it has none */
	XLogRecPtr commit_scn;
	TimestampTz commit_time;
	SaTransactionKind kind;
	bool is_parked; /* only the part of a live transaction that had to wait for a copy */
} SaTransaction;

typedef struct SaChange
{
	SaCommand command;
	SaShape *shape;
	SaValue *old_values; /* one for each column of the shape; NULL if the side is lacking */
	SaValue *new_values;
	const SaTransaction *transaction;
	int64 message_number;
	XLogRecPtr scn;
	const bytea *tag;
	const char *origin;
	bool restart_identity;
	int64 truncate_group;	 /* 0 if none */
	bool truncate_continues; /* another table of the group follows */
	bool truncate_is_split;	 /* copies may have taken tables out of the group */
	bool is_edited;			 /* by a mending function, so no longer the source's word */
	const char *ddl;		 /* the description of DDL, as JSON */
	Datum lcr;				 /* the same as an lcr value, or 0 until one is needed */
} SaChange;

typedef enum SaRewindPoint
{
	SA_TO_START,
	SA_TO_MARK
} SaRewindPoint;

/* The changes of one transaction, in order. */
typedef struct SaChangeSource
{
	/* Allocates in the current memory context. Returns false, and goes on doing so, at the end. */
	bool (*next)(struct SaChangeSource *self, SaChange *change);
	void (*mark)(struct SaChangeSource *self);
	void (*rewind)(struct SaChangeSource *self, SaRewindPoint point);
	SaTransaction transaction;
} SaChangeSource;

extern const char *sa_command_name(SaCommand command);

/* Makes a shape in the current memory context, with room for that many columns but none yet. */
extern SaShape *sa_shape_make(const char *owner, const char *name, int column_capacity);
extern int sa_shape_find_column(const SaShape *shape, const char *column); /* -1 if absent */
extern char *sa_shape_table_name(const SaShape *shape);					   /* quoted */

/* A line of error context that names apply, table and source transaction. */
extern char *sa_describe_change(const SaChange *change);

#endif
