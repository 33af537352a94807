/*
 * Storing and reading parked changes.
 *
 * A row of parked_change holds a run: a table's description, and then consecutive changes of that
 * table. LCRs would not do, since they lack the source's replica identity. Numbers are in network
 * order and each text ends with a zero byte.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"

#include "catalog/access.h"
#include "catalog/appender.h"
#include "common/compat.h"
#include "copy/parked.h"

#define RUN_BYTES (64 * 1024)

#define IS_OF_TABLES(parameter)                                                                    \
	parameter "::jsonb @> jsonb_build_array("                                                      \
			  " jsonb_build_object('owner', source_owner, 'name', source_name))"

struct SaParker
{
	const char *apply_name;
	const SaTransaction *transaction;
	SaAppender *appender;
	int64 run_count;
	const SaShape *shape; /* of the run being collected; NULL if there is none */
	StringInfoData run;	  /* starts with room for a bytea's header */
};

typedef struct Position
{
	int64 run_number; /* 0 before the first */
	int offset;
} Position;

typedef struct KnownShape
{
	SaShape *shape;
	StringInfoData description;
} KnownShape;

struct SaParked
{
	SaChangeSource source;
	MemoryContext memory;
	const char *apply_name;
	const char *tables;
	bool foreign_keys_act;
	List *transactions; /* rows of commit SCN, id and commit time */
	List *shapes;		/* of KnownShape */

	const char *commit_scn;
	MemoryContext run_memory;
	int64 run_number; /* of the run that is loaded, or 0 */
	StringInfoData run;
	SaShape *shape;
	Position position;
	Position mark;
};

static void
put_text(StringInfo run, const char *text)
{
	appendBinaryStringInfo(run, text, (int) strlen(text) + 1);
}

static void
put_shape(StringInfo run, const SaShape *shape)
{
	put_text(run, shape->owner);
	put_text(run, shape->name);
	pq_sendint16(run, shape->column_count);
	pq_sendbyte(run, shape->has_identity);
	for (int i = 0; i < shape->column_count; i++)
	{
		put_text(run, shape->columns[i]);
		pq_sendbyte(run, shape->has_identity && shape->in_identity[i]);
	}
}

static void
put_values(StringInfo run, const SaShape *shape, const SaValue *values)
{
	pq_sendbyte(run, values != NULL);
	for (int i = 0; values && i < shape->column_count; i++)
	{
		pq_sendbyte(run, values[i].state);
		if (values[i].state == SA_PRESENT)
			appendBinaryStringInfo(run, values[i].text, values[i].length + 1);
	}
}

static void
put_change(StringInfo run, const SaChange *change)
{
	pq_sendbyte(run, change->command);
	pq_sendint64(run, change->scn);
	pq_sendint64(run, change->truncate_group);
	pq_sendbyte(run, change->truncate_continues);
	pq_sendbyte(run, change->restart_identity);
	put_text(run, change->origin ? change->origin : "");
	pq_sendbyte(run, change->tag != NULL);
	if (change->tag)
	{
		pq_sendint32(run, VARSIZE_ANY_EXHDR(change->tag));
		pq_sendbytes(run, VARDATA_ANY(change->tag), VARSIZE_ANY_EXHDR(change->tag));
	}
	put_values(run, change->shape, change->old_values);
	put_values(run, change->shape, change->new_values);
}

SaParker *
sa_parker_open(const char *apply_name, const SaTransaction *transaction)
{
	SaParker *parker = palloc(sizeof(SaParker));

	*parker = (SaParker){apply_name, transaction,
						 sa_appender_open("parked_change", "apply_name", "commit_scn", "run_number",
										  "source_owner", "source_name", "transaction_id",
										  "commit_time", "changes")};
	initStringInfo(&parker->run);
	return parker;
}

static void
store_run(SaParker *parker)
{
	if (parker->shape == NULL)
		return;
	SET_VARSIZE(parker->run.data, parker->run.len);
	sa_appender_add(
		parker->appender,
		(Datum[]){CStringGetTextDatum(parker->apply_name),
				  LSNGetDatum(parker->transaction->commit_scn), Int64GetDatum(++parker->run_count),
				  CStringGetTextDatum(parker->shape->owner),
				  CStringGetTextDatum(parker->shape->name), Int64GetDatum(parker->transaction->id),
				  TimestampTzGetDatum(parker->transaction->commit_time),
				  PointerGetDatum(parker->run.data)});
	parker->shape = NULL;
}

void
sa_parker_add(SaParker *parker, const SaChange *change)
{
	if (change->shape != parker->shape || parker->run.len >= RUN_BYTES)
	{
		store_run(parker);
		parker->shape = change->shape;
		resetStringInfo(&parker->run);
		appendStringInfoSpaces(&parker->run, VARHDRSZ);
		put_shape(&parker->run, change->shape);
	}
	put_change(&parker->run, change);
}

void
sa_parker_close(SaParker *parker)
{
	store_run(parker);
	sa_appender_close(parker->appender);
}

static char *
get_text(StringInfo run)
{
	return pstrdup(pq_getmsgrawstring(run));
}

static SaShape *
get_shape(StringInfo run)
{
	const char *owner = get_text(run);
	const char *name = get_text(run);
	int column_count = (int) pq_getmsgint(run, sizeof(int16));
	SaShape *shape = sa_shape_make(owner, name, column_count);

	shape->source_owner = owner;
	shape->source_name = name;
	shape->column_count = column_count;
	shape->has_identity = pq_getmsgbyte(run);
	shape->in_identity = palloc(column_count * sizeof(bool));
	for (int i = 0; i < column_count; i++)
	{
		shape->columns[i] = get_text(run);
		shape->in_identity[i] = pq_getmsgbyte(run);
	}
	return shape;
}

/* Runs that are described alike share a shape, and with it all that is cached there. */
static SaShape *
shape_of_run(SaParked *parked)
{
	StringInfo run = &parked->run;
	ListCell *cell;

	foreach(cell, parked->shapes)
	{
		const KnownShape *known = lfirst(cell);

		if (known->description.len <= run->len &&
			memcmp(known->description.data, run->data, known->description.len) == 0)
		{
			run->cursor = known->description.len;
			return known->shape;
		}
	}

	MemoryContext outer = MemoryContextSwitchTo(parked->memory);
	KnownShape *known = palloc(sizeof(KnownShape));

	known->shape = get_shape(run);
	initStringInfo(&known->description);
	appendBinaryStringInfo(&known->description, run->data, run->cursor);
	parked->shapes = lappend(parked->shapes, known);
	MemoryContextSwitchTo(outer);
	return known->shape;
}

static SaValue *
get_values(StringInfo run, const SaShape *shape)
{
	if (!pq_getmsgbyte(run))
		return NULL;

	SaValue *values = palloc0(shape->column_count * sizeof(SaValue));

	for (int i = 0; i < shape->column_count; i++)
	{
		values[i].state = pq_getmsgbyte(run);
		if (values[i].state != SA_PRESENT)
			continue;
		values[i].text = get_text(run);
		values[i].length = (int) strlen(values[i].text);
	}
	return values;
}

static void
get_change(StringInfo run, SaChange *change)
{
	change->command = pq_getmsgbyte(run);
	change->scn = pq_getmsgint64(run);
	change->truncate_group = pq_getmsgint64(run);
	change->truncate_continues = pq_getmsgbyte(run);
	change->restart_identity = pq_getmsgbyte(run);

	const char *origin = get_text(run);

	change->origin = origin[0] != '\0' ? origin : NULL;
	if (pq_getmsgbyte(run))
	{
		int length = (int) pq_getmsgint(run, sizeof(int32));

		change->tag = cstring_to_text_with_len(pq_getmsgbytes(run, length), length);
	}
	change->old_values = get_values(run, change->shape);
	change->new_values = get_values(run, change->shape);
}

/* Loads the first run from that number on. Returns false if there is none. */
static bool
load_run(SaParked *parked, int64 first_number)
{
	List *rows = sa_query(
		"SELECT run_number, encode(changes, 'hex') FROM streams_apply.parked_change"
		" WHERE apply_name = $1 AND commit_scn = $2::pg_lsn"
		"  AND run_number >= $3::bigint AND " IS_OF_TABLES("$4") " ORDER BY 1 LIMIT 1",
		parked->apply_name, parked->commit_scn, sa_int64_text(first_number), parked->tables);

	if (rows == NIL)
		return false;

	char **row = linitial(rows);
	size_t digits = strlen(row[1]);

	parked->run_number = 0;
	MemoryContextReset(parked->run_memory);
	parked->run =
		(StringInfoData){.data = MemoryContextAllocZero(parked->run_memory, digits / 2 + 1)};
	parked->run.len = (int) hex_decode(row[1], digits, parked->run.data);
	parked->shape = shape_of_run(parked);
	parked->run_number = pg_strtoint64(row[0]);
	return true;
}

static bool
next_parked(SaChangeSource *source, SaChange *change)
{
	SaParked *parked = (SaParked *) source;
	Position *position = &parked->position;

	if (position->run_number != 0 && position->run_number != parked->run_number &&
		!load_run(parked, position->run_number))
		elog(ERROR, "parked changes have vanished while they were being applied");
	if (position->run_number != 0 && position->offset < parked->run.len)
		parked->run.cursor = position->offset;
	else if (!load_run(parked, position->run_number + 1))
		return false;
	*change = (SaChange){.shape = parked->shape,
						 .transaction = &source->transaction,
						 .truncate_is_split = !parked->foreign_keys_act};
	get_change(&parked->run, change);
	*position = (Position){parked->run_number, parked->run.cursor};
	return true;
}

static void
mark_parked(SaChangeSource *source)
{
	SaParked *parked = (SaParked *) source;

	parked->mark = parked->position;
}

static void
rewind_parked(SaChangeSource *source, SaRewindPoint point)
{
	SaParked *parked = (SaParked *) source;

	parked->position = point == SA_TO_MARK ? parked->mark : (Position){0};
}

SaParked *
sa_parked_open(const char *apply_name, const char *tables, XLogRecPtr limit, bool foreign_keys_act)
{
	SaParked *parked = palloc(sizeof(SaParked));

	*parked = (SaParked){
		.source = {.next = next_parked, .mark = mark_parked, .rewind = rewind_parked},
		.memory = CurrentMemoryContext,
		.apply_name = apply_name,
		.tables = tables,
		.foreign_keys_act = foreign_keys_act,
		.run_memory =
			AllocSetContextCreate(CurrentMemoryContext, "parked run", ALLOCSET_DEFAULT_SIZES),
	};

	/* Table by table, since most of what is parked may belong to tables that are not asked for. */
	parked->transactions =
		sa_query("SELECT DISTINCT commit_scn, transaction_id,"
				 "  ('x' || encode(timestamptz_send(commit_time), 'hex'))::bit(64)::bigint"
				 " FROM jsonb_to_recordset($2::jsonb) t (owner text, name text),"
				 " LATERAL (SELECT DISTINCT ON (commit_scn) commit_scn, transaction_id, commit_time"
				 "  FROM streams_apply.parked_change"
				 "  WHERE (apply_name, source_owner, source_name) = ($1, owner, name)"
				 "   AND commit_scn < $3::pg_lsn ORDER BY commit_scn LIMIT 1000) p"
				 " ORDER BY 1 LIMIT 1000",
				 apply_name, tables, sa_lsn_text(limit));
	return parked;
}

int
sa_parked_count(const SaParked *parked)
{
	return list_length(parked->transactions);
}

SaChangeSource *
sa_parked_transaction(SaParked *parked, int position)
{
	char **row = list_nth(parked->transactions, position);

	parked->commit_scn = row[0];
	parked->run_number = 0;
	parked->position = (Position){0};
	parked->source.transaction = (SaTransaction){.kind = SA_LIVE_TRANSACTION,
												 .is_parked = true,
												 .commit_scn = sa_parse_lsn(row[0]),
												 .id = pg_strtoint64(row[1]),
												 .commit_time = pg_strtoint64(row[2])};
	return &parked->source;
}

void
sa_parked_delete(const SaParked *parked, int position)
{
	char **row = list_nth(parked->transactions, position);

	sa_query("DELETE FROM streams_apply.parked_change"
			 " WHERE apply_name = $1 AND commit_scn = $2::pg_lsn AND " IS_OF_TABLES("$3"),
			 parked->apply_name, row[0], parked->tables);
}
