/*
 * Leaving out and parking changes.
 *
 * The applier may read a transaction several times, under savepoints that it rolls back. So the
 * filter writes nothing. Once the applier is done with a transaction from which something was
 * taken, that is read once more, to park changes and to note what was left out.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "catalog/access.h"
#include "catalog/relation.h"
#include "copy/detour.h"
#include "copy/listing.h"
#include "copy/parked.h"
#include "mapping/route.h"

typedef enum Way
{
	STREAMED,
	PARKED,
	LEFT_OUT,
	LEFT_OUT_WITH_GAP, /* table_gap has the table already */
	LEFT_OUT_UNASKED   /* a new table, whose copy is yet to be asked for */
} Way;

/* DDL can give a name to another table in mid-transaction, so a way holds only until the next. */
typedef struct TableKey
{
	SaTableName name;
	XLogRecPtr ddl_scn;
} TableKey;

/* Once a change has been left out for a copy that is yet to be asked for, all later ones must be.
 */
#define AFTER_ANY_DDL PG_UINT64_MAX

typedef struct SaDetouredTable
{
	TableKey key;
	Way way;
	uint64 noted_in; /* the last pass that has noted a change left out */
} Table;

struct SaDetour
{
	SaFeed feed;
	SaFeed *stream;
	SaApplier *applier;
	SaChangeSource source;
	SaChangeSource *received;
	bool has_taken_changes; /* from the transaction in hand */
	bool has_met_newcomer;
	bool is_source_silent; /* to a second connection */
	uint64 pass;
	XLogRecPtr ddl_scn; /* of the last DDL read in the transaction in hand, or 0 */
	XLogRecPtr marked_ddl_scn;
	MemoryContext scratch;

	MemoryContext table_memory;
	HTAB *tables;
};

/* Advances whenever the table that a shape remembers may have become the wrong one. */
static uint64 detour_version = 1;

static Way
way_of_newcomer(SaDetour *detour, const char *owner, const char *name)
{
	const char *apply_name = detour->applier->apply_name;
	char **row = linitial(sa_query(
		"SELECT copy_pending, NOT copy_pending AND streams_apply._copies_by_itself($1, ARRAY[$2, $3])"
		"  AND EXISTS (SELECT FROM streams_apply.copy_state WHERE apply_name = $1)"
		" FROM streams_apply.apply_state WHERE apply_name = $1",
		apply_name, owner, name));

	detour->has_met_newcomer = true;
	if (sa_parse_bool(row[0]) ||
		(sa_parse_bool(row[1]) &&
		 sa_may_have_joined_later(apply_name, owner, name, &detour->is_source_silent)))
		return LEFT_OUT_UNASKED;
	return STREAMED;
}

/*
 * A request can commit at any moment. Where foreign keys act, the table streams on until a review
 * has parked the tables that are tied to it, whose changes would otherwise miss its rows.
 */
static Way
way_of_table(SaDetour *detour, const char *owner, const char *name)
{
	if (sa_is_private_table(owner, name))
		return STREAMED;

	List *rows =
		sa_query("SELECT is_parked, streams_apply._awaits_schema($1) OR (request_id IS NOT NULL"
				 "   AND ($4::boolean OR holds_tied_tables OR has_failed)),"
				 "  g.apply_name IS NOT NULL"
				 " FROM streams_apply.table_copy LEFT JOIN streams_apply.table_gap g"
				 "  USING (apply_name, source_owner, source_name)"
				 " WHERE (apply_name, source_owner, source_name) = ($1, $2, $3)"
				 "  AND (is_published OR is_parked)",
				 detour->applier->apply_name, owner, name,
				 detour->applier->settings->suppress_triggers ? "true" : "false");

	if (rows == NIL)
		return way_of_newcomer(detour, owner, name);

	char **row = linitial(rows);

	if (sa_parse_bool(row[0]))
		return PARKED;
	if (sa_parse_bool(row[1]))
		return sa_parse_bool(row[2]) ? LEFT_OUT_WITH_GAP : LEFT_OUT;
	return STREAMED;
}

static Table *
table_of(SaDetour *detour, const SaShape *shape)
{
	TableKey key = {.ddl_scn = detour->ddl_scn};

	namestrcpy(&key.name.owner, shape->owner);
	namestrcpy(&key.name.name, shape->name);

	Table *table = hash_search(detour->tables, &key, HASH_FIND, NULL);
	TableKey lasting_key = {key.name, AFTER_ANY_DDL};

	if (table == NULL)
		table = hash_search(detour->tables, &lasting_key, HASH_FIND, NULL);
	if (table == NULL)
	{
		/* No group is open while changes are being packed for followers. */
		bool needs_transaction = !IsTransactionState();

		if (needs_transaction)
			sa_begin_local();

		Way way = way_of_table(detour, shape->owner, shape->name);

		if (needs_transaction)
			sa_commit_local();
		if (way == LEFT_OUT_UNASKED)
			key = lasting_key;
		table = hash_search(detour->tables, &key, HASH_ENTER, NULL);
		*table = (Table){key, way};
	}
	return table;
}

static void
set_ddl_scn(SaDetour *detour, XLogRecPtr ddl_scn)
{
	if (ddl_scn != detour->ddl_scn)
		detour_version++;
	detour->ddl_scn = ddl_scn;
}

/* What the apply would ignore anyway is no loss, so it takes no detour. */
static Way
way_of_change(SaDetour *detour, const SaChange *change)
{
	if (change->command == SA_DDL)
		set_ddl_scn(detour, change->scn);
	if (change->command >= SA_COMMAND_COUNT ||
		(change->origin && sa_ignores_origin(detour->applier->settings, change->origin)))
		return STREAMED;
	if (change->shape->detour_version != detour_version)
	{
		change->shape->detour = table_of(detour, change->shape);
		change->shape->detour_version = detour_version;
	}
	return change->shape->detour->way;
}

/* Where foreign keys act, the tables that they tie together all take the same way. */
static bool
may_split_truncate(const SaDetour *detour)
{
	const SaApplier *applier = detour->applier;

	return applier->settings->suppress_triggers && IsTransactionState() &&
		   sa_query("SELECT WHERE NOT streams_apply._has_all_rows($1)", applier->apply_name) != NIL;
}

static bool
next_streamed(SaChangeSource *source, SaChange *change)
{
	SaDetour *detour = (SaDetour *) ((char *) source - offsetof(SaDetour, source));
	MemoryContext outer = CurrentMemoryContext;
	MemoryContext taken = NULL;
	bool has_next;

	/* Any number of changes may be taken out, so all but the first are read into scratch memory. */
	while ((has_next = detour->received->next(detour->received, change)) &&
		   way_of_change(detour, change) != STREAMED)
	{
		CHECK_FOR_INTERRUPTS();
		detour->has_taken_changes = true;
		if (taken == NULL)
			taken = AllocSetContextCreate(outer, "change on a detour", ALLOCSET_DEFAULT_SIZES);
		MemoryContextReset(taken);
		MemoryContextSwitchTo(taken);
	}
	MemoryContextSwitchTo(outer);
	if (has_next && change->command == SA_TRUNCATE)
		change->truncate_is_split = may_split_truncate(detour);
	return has_next;
}

static void
mark_streamed(SaChangeSource *source)
{
	SaDetour *detour = (SaDetour *) ((char *) source - offsetof(SaDetour, source));

	detour->received->mark(detour->received);
	detour->marked_ddl_scn = detour->ddl_scn;
}

static void
rewind_streamed(SaChangeSource *source, SaRewindPoint point)
{
	SaDetour *detour = (SaDetour *) ((char *) source - offsetof(SaDetour, source));

	detour->received->rewind(detour->received, point);
	set_ddl_scn(detour, point == SA_TO_MARK ? detour->marked_ddl_scn : InvalidXLogRecPtr);
}

SaChangeSource *
sa_detour_filter(SaDetour *detour, SaChangeSource *received)
{
	detour->received = received;
	detour->source.transaction = received->transaction;
	detour->has_taken_changes = false;
	set_ddl_scn(detour, InvalidXLogRecPtr);
	return &detour->source;
}

static void
note_left_out(SaDetour *detour, Table *table)
{
	const char *apply_name = detour->applier->apply_name;
	const char *owner = NameStr(table->key.name.owner);
	const char *name = NameStr(table->key.name.name);

	if (table->noted_in == detour->pass)
		return;
	table->noted_in = detour->pass;
	if (table->way == LEFT_OUT_UNASKED)
		sa_query("SELECT streams_apply._request_copy($1, ARRAY[$2, $3], is_automatic_ => true)",
				 apply_name, owner, name);
	sa_query("INSERT INTO streams_apply.table_gap VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
			 apply_name, owner, name);
	detour->applier->group.has_work = true;
}

static void
store_taken_changes(SaDetour *detour)
{
	SaChangeSource *received = detour->received;
	MemoryContext outer = MemoryContextSwitchTo(detour->applier->transaction_memory);
	SaParker *parker = NULL;
	SaChange change;

	detour->pass++;
	rewind_streamed(&detour->source, SA_TO_START);
	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(detour->scratch);
		MemoryContextSwitchTo(detour->scratch);
		if (!received->next(received, &change))
			break;

		Way way = way_of_change(detour, &change);

		if (way == PARKED && parker == NULL)
		{
			MemoryContextSwitchTo(detour->applier->transaction_memory);
			parker = sa_parker_open(detour->applier->apply_name, &received->transaction);
			MemoryContextSwitchTo(detour->scratch);
			detour->applier->group.has_work = true;
		}
		if (way == PARKED)
			sa_parker_add(parker, &change);
		else if (way == LEFT_OUT || way == LEFT_OUT_UNASKED)
			note_left_out(detour, change.shape->detour);
	}
	if (parker)
		sa_parker_close(parker);
	MemoryContextSwitchTo(outer);
}

static XLogRecPtr
finish_transaction(SaFeed *feed)
{
	SaDetour *detour = (SaDetour *) feed;

	if (detour->has_taken_changes)
		store_taken_changes(detour);
	detour->has_taken_changes = false;
	return detour->stream->finish(detour->stream);
}

static bool
is_whole(SaFeed *feed)
{
	SaFeed *stream = ((SaDetour *) feed)->stream;

	return stream->is_whole(stream);
}

static void
complete(SaFeed *feed)
{
	SaFeed *stream = ((SaDetour *) feed)->stream;

	stream->complete(stream);
}

static List *
peek(SaFeed *feed, int limit)
{
	SaFeed *stream = ((SaDetour *) feed)->stream;

	return stream->peek(stream, limit);
}

static void
repeat_unforgotten(SaFeed *feed)
{
	SaDetour *detour = (SaDetour *) feed;

	/* The rollback may have undone DDL that changed a table's state. */
	sa_detour_forget(detour);
	detour->stream->repeat(detour->stream);
}

static void
forget_finished(SaFeed *feed)
{
	SaFeed *stream = ((SaDetour *) feed)->stream;

	stream->forget(stream);
}

void
sa_detour_forget(SaDetour *detour)
{
	HASHCTL options = {
		.keysize = sizeof(TableKey), .entrysize = sizeof(Table), .hcxt = detour->table_memory};

	MemoryContextReset(detour->table_memory);
	detour->tables =
		hash_create("table detours", 16, &options, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	detour_version++;
}

SaDetour *
sa_detour_create(SaApplier *applier)
{
	SaDetour *detour = MemoryContextAlloc(applier->memory, sizeof(SaDetour));

	*detour = (SaDetour){
		.feed = {is_whole, complete, finish_transaction, repeat_unforgotten, forget_finished, peek},
		.stream = applier->feed,
		.applier = applier,
		.source = {.next = next_streamed, .mark = mark_streamed, .rewind = rewind_streamed},
		.scratch = AllocSetContextCreate(applier->memory, "parked change", ALLOCSET_DEFAULT_SIZES),
		.table_memory = AllocSetContextCreate(applier->memory, "detours", ALLOCSET_DEFAULT_SIZES),
	};
	sa_detour_forget(detour);
	applier->feed = &detour->feed;
	return detour;
}

bool
sa_detour_take_newcomer(SaDetour *detour)
{
	bool has_met = detour->has_met_newcomer;

	detour->has_met_newcomer = false;
	return has_met;
}

bool
sa_detour_has_taken_changes(const SaDetour *detour)
{
	return detour->has_taken_changes;
}

void
sa_detour_note_listing(SaDetour *detour, bool has_succeeded)
{
	detour->is_source_silent = !has_succeeded;
}
