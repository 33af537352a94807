/*
 * Scheduling copies.
 *
 * Tables are scheduled in batches. A batch shares its snapshots, which are slow to take, so it may
 * hold many small tables. But its changes are parked from the start, so it holds few large ones.
 *
 * Where a table's rows run the user's code, that code may look at other tables. Such tables are
 * copied alone, after all others, and after those that they reference.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "catalog/access.h"
#include "catalog/table_settings.h"
#include "copy/schedule.h"
#include "mapping/mapping.h"

#define MAX_BATCH_TABLES 1000
#define MAX_BATCH_ROWS 1000000

typedef struct Candidate
{
	const char *owner;
	const char *name;
	int64 estimated_rows;
	SaMapping mapping;
	bool has_handler;
} Candidate;

/* A table here, together with its partitions. */
typedef struct Destination
{
	Oid root;
	List *candidates;
	List *referenced; /* of Destination */
	bool is_placed;
} Destination;

typedef struct Load
{
	int scheduled_together; /* with copy_order 0 */
	int unclaimed;			/* of those */
	bool has_scheduled_alone;
	bool has_waiting;
} Load;

static Load
read_load(const char *apply_name)
{
	char **row = linitial(sa_query(
		"SELECT count(*) FILTER (WHERE copy_order = 0),"
		"  count(*) FILTER (WHERE copy_order = 0 AND worker_pid IS NULL),"
		"  count(*) FILTER (WHERE copy_order > 0) > 0,"
		"  EXISTS (SELECT FROM streams_apply.table_copy WHERE apply_name = $1"
		"   AND request_id IS NOT NULL AND copy_order IS NULL AND NOT has_failed)"
		" FROM streams_apply.table_copy"
		" WHERE apply_name = $1 AND request_id IS NOT NULL AND copy_order >= 0 AND NOT has_failed",
		apply_name));

	return (Load){pg_strtoint32(row[0]), pg_strtoint32(row[1]), sa_parse_bool(row[2]),
				  sa_parse_bool(row[3])};
}

static bool
has_handler(const SaTableSettings *table)
{
	for (int command = 0; command < SA_COMMAND_COUNT; command++)
	{
		if (table->dml_handlers[command])
			return true;
	}
	return table->batch_handler != NULL;
}

static List *
read_candidates(SaSettings *settings)
{
	List *rows = sa_query("SELECT source_owner, source_name, coalesce(estimated_rows, 0)"
						  " FROM streams_apply.table_copy WHERE apply_name = $1"
						  "  AND request_id IS NOT NULL AND copy_order IS NULL AND NOT has_failed"
						  "  AND ($2::boolean OR holds_tied_tables) ORDER BY 1, 2",
						  settings->apply_name, settings->suppress_triggers ? "true" : "false");
	List *candidates = NIL;
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		Candidate *candidate = palloc(sizeof(Candidate));
		SaMapping mapping = sa_mapping_of(settings, row[0], row[1]);
		const SaTableSettings *table = sa_table_settings(settings, mapping.owner, mapping.name);

		*candidate =
			(Candidate){row[0], row[1], pg_strtoint64(row[2]), mapping, has_handler(table)};
		candidates = lappend(candidates, candidate);
	}
	return candidates;
}

static Destination *
destination_at(HTAB *destinations, Oid root)
{
	bool is_known;
	Destination *destination = hash_search(destinations, &root, HASH_ENTER, &is_known);

	if (!is_known)
		*destination = (Destination){root};
	return destination;
}

static Destination *
destination_of(HTAB *destinations, const Candidate *candidate)
{
	List *lineage = sa_table_lineage(candidate->mapping.owner, candidate->mapping.name);
	const SaTableName *root = llast(lineage);

	return destination_at(destinations, sa_find_table(NameStr(root->owner), NameStr(root->name)));
}

/* The keys that copy_schema is yet to create count too. */
static HTAB *
read_references(const char *apply_name)
{
	HASHCTL options = {
		.keysize = sizeof(Oid), .entrysize = sizeof(Destination), .hcxt = CurrentMemoryContext};
	HTAB *destinations =
		hash_create("copy destinations", 64, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	List *rows = sa_query(
		"SELECT DISTINCT coalesce(pg_partition_root(conrelid)::oid, conrelid),"
		"  coalesce(pg_partition_root(confrelid)::oid, confrelid)"
		" FROM (SELECT conrelid, confrelid FROM pg_constraint WHERE contype = 'f' UNION ALL"
		"  SELECT streams_apply._relation(referencing), streams_apply._relation(referenced)"
		"  FROM streams_apply.schema_step WHERE apply_name = $1 AND referenced IS NOT NULL) k"
		" WHERE num_nulls(conrelid, confrelid) = 0 ORDER BY 1, 2",
		apply_name);
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		Destination *referencing = destination_at(destinations, atooid(row[0]));

		referencing->referenced =
			lappend(referencing->referenced, destination_at(destinations, atooid(row[1])));
	}
	return destinations;
}

/* Each destination is visited once, which also ends a cycle of references. */
static List *
place_after_referenced(List *ordered, Destination *destination)
{
	const ListCell *cell;

	if (destination->is_placed)
		return ordered;
	destination->is_placed = true;
	check_stack_depth();
	foreach(cell, destination->referenced)
		ordered = place_after_referenced(ordered, lfirst(cell));
	return list_concat(ordered, destination->candidates);
}

static List *
in_order_of_references(const char *apply_name, const List *candidates)
{
	HTAB *destinations = read_references(apply_name);
	List *plain = NIL;
	List *handled = NIL;
	List *ordered = NIL;
	const ListCell *cell;

	foreach(cell, candidates)
	{
		Candidate *candidate = lfirst(cell);
		Destination *destination = destination_of(destinations, candidate);

		destination->candidates = lappend(destination->candidates, candidate);
		if (candidate->has_handler)
			handled = lappend(handled, destination);
		else
			plain = lappend(plain, destination);
	}
	plain = list_concat(plain, handled);
	foreach(cell, plain)
		ordered = place_after_referenced(ordered, lfirst(cell));
	return ordered;
}

static List *
without_handlers(const List *candidates)
{
	List *chosen = NIL;
	const ListCell *cell;

	foreach(cell, candidates)
	{
		if (!((Candidate *) lfirst(cell))->has_handler)
			chosen = lappend(chosen, lfirst(cell));
	}
	return chosen;
}

/* IS NOT NULL could lead the planner to the index of all requests, away from the primary key. */
static void
schedule_batch(const SaSettings *settings, const List *candidates, bool is_alone)
{
	int least = is_alone ? 1 : settings->max_copy_workers;
	int64 rows = 0;

	for (int i = 0; i < list_length(candidates); i++)
	{
		const Candidate *candidate = list_nth(candidates, i);

		if (i >= least && (i >= MAX_BATCH_TABLES || rows >= MAX_BATCH_ROWS))
			break;
		rows += candidate->estimated_rows;
		sa_query("UPDATE streams_apply.table_copy SET copy_order = $4::integer, is_parked = true"
				 " WHERE ctid = (SELECT ctid FROM streams_apply.table_copy"
				 "  WHERE (apply_name, source_owner, source_name) = ($1, $2, $3)"
				 "   AND num_nulls(request_id) = 0 FOR UPDATE SKIP LOCKED)",
				 settings->apply_name, candidate->owner, candidate->name,
				 sa_int64_text(is_alone ? i + 1 : 0));
	}
}

int
sa_schedule_copies(SaSettings *settings)
{
	Load load = read_load(settings->apply_name);
	bool is_idle = load.scheduled_together == 0 && !load.has_scheduled_alone;

	if (load.has_waiting &&
		(is_idle || (settings->suppress_triggers && load.unclaimed < settings->max_copy_workers)))
	{
		List *candidates = read_candidates(settings);
		List *together = settings->suppress_triggers ? without_handlers(candidates) : NIL;

		if (together != NIL)
			schedule_batch(settings, together, false);
		else if (is_idle)
			schedule_batch(settings, in_order_of_references(settings->apply_name, candidates),
						   true);
		load = read_load(settings->apply_name);
	}
	return Min(load.scheduled_together + load.has_scheduled_alone, settings->max_copy_workers);
}
