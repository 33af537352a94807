/*
 * Questions put to a source, over a connection that is not streaming. Callers are in a transaction.
 */
#ifndef SA_SOURCE_H
#define SA_SOURCE_H

#include "receive/connection.h"

typedef struct SaSourceIdentity
{
	char *system; /* system identifier, in decimal */
	TimeLineID timeline;
	XLogRecPtr wal_end; /* flushed, or replayed on a standby */
	char *database;
	bool is_in_recovery;
	bool is_this_cluster; /* this very server, not a clone of it */
	bool is_this_database;
} SaSourceIdentity;

/* Where an apply stands, and in whose WAL. */
typedef struct SaBookmark
{
	const char *system;
	TimeLineID timeline;
	XLogRecPtr scn;
} SaBookmark;

/* A replication slot, as the source shows it. */
typedef struct SaSourceSlot
{
	bool exists;
	const char *unfit; /* why it cannot serve an apply of this database; NULL if it can */
	bool invalidated;
	bool failover;
	bool is_synced;		  /* a copy of a primary's failover slot */
	int reader_pid;		  /* of the slot, or of its copy for a backlog; 0 if none */
	XLogRecPtr confirmed; /* invalid while the slot is being created */
} SaSourceSlot;

extern SaSourceIdentity sa_source_identify(SaConnection *connection);

/* The temporary copy from which a slot's backlog is fetched. */
extern char *sa_backlog_slot_name(const char *slot_name);

extern SaSourceSlot sa_source_slot(SaConnection *connection, const char *slot_name);

/* A position in an answer of the source; invalid for NULL. */
extern XLogRecPtr sa_source_lsn(const char *lsn);
extern bool sa_source_bool(const char *value); /* false for NULL */

/* Raises 42704 unless each publication in this List of `char *` exists. */
extern void sa_source_check_publications(SaConnection *connection, const List *names);

/* Makes the slot's failover flag as wanted. Before 17 a source has none, and `true` raises. */
extern void sa_source_set_failover(SaConnection *connection, const char *slot_name, bool wanted);

/*
 * A transaction that outgrows logical_decoding_work_mem costs the source three system calls a row.
 * Where nobody has set that, gives this connection a quarter of shared_buffers, up to 256 MB.
 */
extern void sa_source_raise_decoding_memory(SaConnection *connection);

/*
 * Returns a position that is past every commit so far and that a stream will promptly reach.
 * Writes to the source's WAL only if part of it is unflushed. Invalid if the source refuses.
 */
extern XLogRecPtr sa_source_commit_horizon(SaConnection *connection);

/* The query for that. One that may not emit a logical message gives a position reached later. */
extern const char *sa_horizon_query(bool may_emit);

#endif
