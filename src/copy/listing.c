/*
 * Asking the source for its published tables. sql/api/47_tables.sql acts on the answer.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "catalog/access.h"
#include "copy/listing.h"
#include "copy/table.h"
#include "receive/publication.h"
#include "receive/source.h"

#define QUESTION_LIMIT_MS 700

/*
 * While this stays the same, no schema or partitioned table has been added to the publications, so
 * a table can have become published only by itself.
 */
#define PUBLICATIONS_FINGERPRINT                                                                   \
	"encode(sha256(convert_to(concat("                                                             \
	" (SELECT string_agg(p.oid || ':' || p.xmin, ',' ORDER BY p.oid) FROM publication p), '/',"    \
	" (SELECT string_agg(oid::text, ',' ORDER BY oid) FROM published_schema), '/',"                \
	" (SELECT string_agg(oid::text, ',' ORDER BY oid) FROM published_root)), 'UTF8')), 'hex')"

/*
 * Whether table c has been published for as long as it has had rows, given that it is newer than
 * the fingerprint. A catalog row's xmin and cmin tell the command that last wrote it, and nothing
 * updates the row of the column ctid, so that one tells the command that created the table.
 *
 * SET LOGGED gives a table a new file, SET SCHEMA updates its dependency on the schema, and both
 * ATTACH and DETACH update each of its columns.
 */
#define IS_BORN_PUBLISHED                                                                          \
	"(SELECT c.relfilenode IN (0, c.oid)"                                                          \
	"  AND (everything OR (is_unmoved AND in_schema) OR (c.relispartition AND is_unattached"       \
	"   AND EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid AND inhparent IN"               \
	"    (SELECT prrelid FROM published_root))))"                                                  \
	"  AND (is_unattached OR NOT EXISTS (SELECT FROM publication WHERE pubviaroot))"               \
	" FROM pg_attribute birth, LATERAL (SELECT"                                                    \
	"  EXISTS (SELECT FROM publication WHERE puballtables) AS everything,"                         \
	"  c.relnamespace IN (SELECT pnnspid FROM published_schema) AS in_schema,"                     \
	"  EXISTS (SELECT FROM pg_depend d WHERE (d.classid, d.objid, d.refclassid) ="                 \
	"    ('pg_class'::regclass, c.oid, 'pg_namespace'::regclass)"                                  \
	"   AND d.xmin = birth.xmin AND d.cmin = birth.cmin) AS is_unmoved,"                           \
	"  EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0"               \
	"   AND NOT a.attisdropped AND a.xmin = birth.xmin AND a.cmin = birth.cmin) AS is_unattached"  \
	" ) f WHERE birth.attrelid = c.oid AND birth.attnum = -1)"

/*
 * For a table that only one entry of a publication publishes: that entry's OID, and what it says.
 * If only the OID changes, the table has been out of the publication for a while.
 */
#define SOLE_ENTRY                                                                                 \
	"(SELECT CASE WHEN count(*) = 1 THEN min(r.oid::text || ' ' ||"                                \
	"   encode(sha256(convert_to((to_jsonb(r) - 'oid')::text, 'UTF8')), 'hex')) END"               \
	" FROM pg_publication_rel r WHERE prrelid = id AND prpubid IN (SELECT oid FROM publication)"   \
	"  AND NOT EXISTS (SELECT FROM publication WHERE puballtables)"                                \
	"  AND NOT EXISTS (SELECT FROM published_schema))"

#define PUBLICATION_CATALOGS                                                                       \
	", publication AS (SELECT xmin, * FROM pg_publication WHERE pubname::text = ANY (%s)),"        \
	" published_root AS (SELECT r.oid, prrelid FROM pg_publication_rel r"                          \
	"  JOIN pg_class t ON t.oid = prrelid AND t.relkind = 'p'"                                     \
	"  WHERE prpubid IN (SELECT oid FROM publication)),"                                           \
	" published_schema AS (%s)"

/* PostgreSQL 14 cannot publish a schema. */
static char *
with_publications(const SaConnection *connection, const List *publications,
				  const char *with_published)
{
	StringInfo names = makeStringInfo();
	const ListCell *cell;

	foreach(cell, publications)
		appendStringInfo(names, "%s%s", names->len > 0 ? ", " : "",
						 quote_literal_cstr(lfirst(cell)));
	return psprintf("%s" PUBLICATION_CATALOGS, with_published, psprintf("ARRAY[%s]", names->data),
					sa_connection_version(connection) >= 150000
						? "SELECT oid, pnnspid FROM pg_publication_namespace"
						  " WHERE pnpubid IN (SELECT oid FROM publication)"
						: "SELECT 0::oid AS oid, 0::oid AS pnnspid WHERE false");
}

char *
sa_listing_query(const SaConnection *connection, const List *publications, const char *known_digest)
{
	return psprintf(
		"SET jit = off; %s, named AS MATERIALIZED (SELECT *, " SOLE_ENTRY " AS entry"
		" FROM (SELECT DISTINCT id, schemaname, tablename"
		"  FROM published) p),"
		" summary AS MATERIALIZED (SELECT fingerprint, encode(sha256(convert_to(concat(fingerprint,"
		"   (SELECT string_agg(named::text, ',' ORDER BY id) FROM named)), 'UTF8')), 'hex') AS digest"
		"  FROM (SELECT " PUBLICATIONS_FINGERPRINT " AS fingerprint) f)"
		" SELECT json_build_object('digest', digest, 'publications', fingerprint,"
		"  'scn', CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()"
		"   ELSE pg_current_wal_insert_lsn() END,"
		"  'tables', CASE WHEN digest <> %s THEN (SELECT coalesce(json_agg(t), '[]') FROM ("
		"   SELECT schemaname AS owner, tablename AS name, id, entry, " IS_BORN_PUBLISHED
		"    AS is_born_published, " SA_ESTIMATED_ROWS " AS estimated_rows"
		"   FROM named JOIN pg_class c ON c.oid = id) t) END)"
		" FROM summary WHERE (SELECT count(*) FROM publication) = %d",
		with_publications(connection, publications, sa_with_published(publications)),
		quote_literal_cstr(known_digest), list_length(publications));
}

typedef struct Known
{
	List *publications;
	const char *digest;
	const char *fingerprint;
} Known;

/* Before the first copy the tables are wanted anyway, for their present sizes. */
static Known
read_known(const char *apply_name)
{
	char **row = linitial(sa_query(
		"SELECT publication_names, coalesce(CASE WHEN NOT copy_pending THEN listing_digest END, ''),"
		"  coalesce(listing_publications, '')"
		" FROM streams_apply._apply LEFT JOIN streams_apply.copy_state USING (apply_name)"
		" WHERE apply_name = $1",
		apply_name));

	return (Known){sa_parse_text_array(row[0]), row[1], row[2]};
}

/* There is no row while a publication is missing, which must not look as if it had no tables. */
static void
note_listing(const char *apply_name, const List *rows)
{
	if (rows != NIL)
		sa_query("SELECT streams_apply._note_listing($1, $2::jsonb)", apply_name,
				 ((char **) linitial(rows))[0]);
}

void
sa_list_first_tables(SaConnection *connection, const char *apply_name)
{
	Known known = read_known(apply_name);

	sa_source_check_publications(connection, known.publications);
	note_listing(apply_name,
				 sa_source_query(connection,
								 sa_listing_query(connection, known.publications, known.digest),
								 1));
	sa_query("UPDATE streams_apply.apply_state SET copy_pending = false WHERE apply_name = $1",
			 apply_name);
}

static bool
ask_about_table(const char *apply_name, const Known *known, const char *owner, const char *name)
{
	SaConnection *connection = sa_connect(
		&(SaConnectRequest){.apply_name = apply_name, .time_limit_ms = QUESTION_LIMIT_MS});

	return sa_source_query(
			   connection,
			   psprintf(
				   "SET jit = off; %s SELECT '' FROM published JOIN pg_class c ON c.oid = id"
				   " WHERE (schemaname, tablename) = (%s, %s)"
				   "  AND NOT (" IS_BORN_PUBLISHED " AND " PUBLICATIONS_FINGERPRINT " = %s)",
				   with_publications(connection, known->publications,
									 sa_with_published_among(known->publications,
															 list_make1(unconstify(char *, name)))),
				   quote_literal_cstr(owner), quote_literal_cstr(name),
				   quote_literal_cstr(known->fingerprint)),
			   1) != NIL;
}

bool
sa_may_have_joined_later(const char *apply_name, const char *owner, const char *name,
						 bool *is_source_silent)
{
	if (*is_source_silent)
		return true;

	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "question", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	Known known = read_known(apply_name);
	volatile bool may_have = true;

	PG_TRY();
	{
		may_have = ask_about_table(apply_name, &known, owner, name);
	}
	PG_CATCH();
	{
		/* Talking to the source takes nothing that an abort would have to release. */
		if (geterrcode() == ERRCODE_QUERY_CANCELED)
			PG_RE_THROW();
		FlushErrorState();
		*is_source_silent = true;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
	return may_have;
}

static bool
advance(SaLister *lister, const char *apply_name, bool may_note)
{
	if (lister->connection == NULL)
	{
		sa_begin_local();
		lister->connection = sa_connect_start(
			&(SaConnectRequest){.apply_name = apply_name, .time_limit_ms = SA_BRIEF_LIMIT_MS});
		sa_commit_local();
	}
	if (lister->asked_at == 0)
	{
		if (!sa_connect_poll(lister->connection))
			return false;
		sa_begin_local();

		Known known = read_known(apply_name);

		sa_commit_local();
		sa_source_send(lister->connection,
					   sa_listing_query(lister->connection, known.publications, known.digest), 0,
					   NULL);
		lister->asked_at = GetCurrentTimestamp();
	}
	lister->is_answered = sa_source_poll(lister->connection, NULL) == SA_ANSWER_COMPLETE;
	if (!lister->is_answered || !may_note)
		return false;

	List *rows = sa_source_rows(lister->connection, 1);

	/* A user's open transaction may have a table, or its row in table_copy, locked. */
	sa_begin_bookkeeping();
	set_config_option("lock_timeout", "100", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0,
					  false);
	note_listing(apply_name, rows);
	sa_commit_local();
	lister->duration = Max(GetCurrentTimestamp() - lister->asked_at, 1);
	return true;
}

bool
sa_lister_poll(SaLister *lister, SaApplier *applier, bool may_note)
{
	MemoryContext outer = CurrentMemoryContext;
	volatile bool is_over = true;

	if (lister->memory == NULL)
		*lister =
			(SaLister){AllocSetContextCreate(applier->memory, "listing", ALLOCSET_DEFAULT_SIZES)};
	MemoryContextSwitchTo(lister->memory);
	PG_TRY();
	{
		is_over = advance(lister, applier->apply_name, may_note);
	}
	PG_CATCH();
	{
		const SaError *error = sa_error_capture(lister->memory);

		FlushErrorState();
		sa_roll_back(applier);
		ereport(DEBUG1, errmsg("apply \"%s\" could not list its tables: %s", applier->apply_name,
							   error->message));
	}
	PG_END_TRY();
	MemoryContextSwitchTo(outer);
	if (is_over)
	{
		MemoryContextDelete(lister->memory);
		lister->memory = NULL;
	}
	return is_over;
}
