/*
 * Following the list of an apply's published tables, which the stream does not carry.
 */
#ifndef SA_LISTING_H
#define SA_LISTING_H

#include "apply/applier.h"
#include "receive/connection.h"

/* For a query at the source: about how many rows table c has, or NULL if it was never analyzed. */
#define SA_ESTIMATED_ROWS                                                                          \
	"CASE WHEN c.relkind <> 'p' THEN nullif(c.reltuples, -1)::bigint"                              \
	" ELSE (WITH RECURSIVE part (id) AS (SELECT c.oid UNION ALL"                                   \
	"   SELECT inhrelid FROM pg_inherits JOIN part ON inhparent = part.id)"                        \
	"  SELECT sum(nullif(l.reltuples, -1)::bigint) FROM part JOIN pg_class l ON l.oid = part.id"   \
	"  WHERE l.relkind = 'r') END"

/* The query whose one value _note_listing takes. It leaves the tables out if the digest is theirs.
 */
extern char *sa_listing_query(const SaConnection *connection, const List *publications,
							  const char *known_digest);

/* In a transaction: asks for a copy of each table that is published now, which ends copy_pending.
 */
extern void sa_list_first_tables(SaConnection *connection, const char *apply_name);

/*
 * In a transaction, for a table that no list has shown: whether it is published now, and may have
 * had rows before it was. The stream waits for the answer, so the source gets only a moment. If it
 * does not answer, the result is true and `is_source_silent` is set; while that is set, it is not
 * asked.
 */
extern bool sa_may_have_joined_later(const char *apply_name, const char *owner, const char *name,
									 bool *is_source_silent);

typedef struct SaLister
{
	MemoryContext memory; /* of the question that is under way, or NULL */
	SaConnection *connection;
	TimestampTz asked_at; /* 0 until the query has been sent */
	bool is_answered;
	int64 duration; /* of the last query, in microseconds; 0 if it failed */
} SaLister;

/*
 * Between groups: starts to ask, or goes on, without waiting for the source. Returns true
 * once the list is noted or could not be had. Unless it `may_note`, it keeps the answer for later.
 */
extern bool sa_lister_poll(SaLister *lister, SaApplier *applier, bool may_note);

#endif
