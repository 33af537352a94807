/*
 * Reading a table with COPY.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "copy/reader.h"
#include "launcher/registry.h"
#include "receive/spool.h"

#define ROWS_BETWEEN_REPORTS 1024

typedef struct Position
{
	int64 offset;
	bool is_before_truncate;
} Position;

typedef struct Reader
{
	SaChangeSource source;
	SaRowRequest request;
	SaConnection *connection;
	SaShape *shape;
	SaSpool *spool;
	Position position;
	Position mark;
	int64 rows_received;
	bool is_exhausted;
	bool is_broken; /* an error may have cost a row */
} Reader;

/* Returns false at the end. The line is valid until the next call. */
static bool
receive_line(Reader *reader, SaSpoolRecord *line)
{
	StringInfoData row;

	if (reader->is_broken)
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the copy cannot go on after an error in receiving it"));
	reader->is_broken = true;
	reader->is_exhausted = !sa_source_copy_row(reader->connection, &row);
	if (!reader->is_exhausted)
	{
		*line = (SaSpoolRecord){.data = row.data, .length = row.len};
		if (reader->request.keeps_rows)
			sa_spool_append(reader->spool, line);
		reader->position.offset = sa_spool_end(reader->spool);
		if (reader->rows_received++ % ROWS_BETWEEN_REPORTS == 0)
			sa_report_copy(reader->request.table->shown_name, reader->rows_received);
	}
	reader->is_broken = false;
	return !reader->is_exhausted;
}

static char
unescaped(char letter)
{
	static const char letters[] = "bfnrtv";
	static const char meanings[] = "\b\f\n\r\t\v";
	const char *known = strchr(letters, letter);

	return known ? meanings[known - letters] : letter;
}

/* Reads one field of COPY's text format, in place, and returns where the next one starts. */
static char *
read_field(char *start, SaValue *value)
{
	char *from = start + strcspn(start, "\\\t\n");
	char *to = from;

	if (start[0] == '\\' && start[1] == 'N')
	{
		*value = (SaValue){.state = SA_NULL};
		return start + 3;
	}
	while (*from != '\t' && *from != '\n' && *from != '\0')
	{
		if (from[0] == '\\' && from[1] != '\0')
			*to++ = unescaped(*++from);
		else
			*to++ = *from;
		from++;
	}
	*to = '\0';
	*value = (SaValue){start, (int) (to - start), SA_PRESENT};
	return from + 1;
}

static SaValue *
read_line(const SaShape *shape, const SaSpoolRecord *line)
{
	SaValue *values = palloc(shape->column_count * sizeof(SaValue));
	char *field = palloc(line->length + 1);
	char *end = field + line->length;
	int count = 0;

	memcpy(field, line->data, line->length);
	*end = '\0';
	while (count < shape->column_count && field < end)
		field = read_field(field, &values[count++]);
	if (count < shape->column_count || (count > 0 && field != end))
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the source sent a malformed row of table %s", sa_shape_table_name(shape)));
	return values;
}

static bool
next_row(SaChangeSource *source, SaChange *change)
{
	Reader *reader = (Reader *) source;
	SaSpoolRecord line;

	*change = (SaChange){.command = SA_TRUNCATE,
						 .shape = reader->shape,
						 .transaction = &source->transaction,
						 .scn = reader->request.scn};
	if (reader->position.is_before_truncate)
	{
		reader->position.is_before_truncate = false;
		return true;
	}
	if (reader->position.offset < sa_spool_end(reader->spool))
		line = sa_spool_read(reader->spool, &reader->position.offset);
	else if (!receive_line(reader, &line))
		return false;
	change->command = SA_INSERT;
	change->new_values = read_line(reader->shape, &line);
	return true;
}

static void
mark_row(SaChangeSource *source)
{
	Reader *reader = (Reader *) source;

	if (reader->position.offset == sa_spool_end(reader->spool))
	{
		sa_spool_reset(reader->spool);
		reader->position.offset = 0;
	}
	reader->mark = reader->position;
}

static void
rewind_rows(SaChangeSource *source, SaRewindPoint point)
{
	Reader *reader = (Reader *) source;

	if (point == SA_TO_MARK && reader->request.keeps_rows)
		reader->position = reader->mark;
	else if (reader->rows_received > 0)
		elog(ERROR, "a copy cannot go back that far");
}

static char *
copy_command(const SaPublishedTable *table)
{
	if (table->is_partitioned || table->has_generated_column || table->row_filter ||
		table->row_clause || table->columns == NIL)
		return psprintf("COPY (%s) TO STDOUT", sa_select_published(table, table->columns));
	return psprintf("COPY %s (%s) TO STDOUT", table->sql_name, sa_source_name_list(table->columns));
}

SaChangeSource *
sa_read_rows(SaConnection *connection, const SaRowRequest *request)
{
	Reader *reader = palloc(sizeof(Reader));
	SaShape *shape =
		sa_shape_make(request->owner, request->name, list_length(request->table->columns));
	const ListCell *cell;

	shape->source_owner = request->owner;
	shape->source_name = request->name;
	foreach(cell, request->table->columns)
		shape->columns[shape->column_count++] = lfirst(cell);
	*reader = (Reader){
		.source = {next_row,
				   mark_row,
				   rewind_rows,
				   {.kind = SA_TABLE_COPY,
					.commit_scn = request->scn,
					.commit_time = GetCurrentTimestamp()}},
		.request = *request,
		.connection = connection,
		.shape = shape,
		.spool = sa_spool_create(),
		.position = {.is_before_truncate = request->starts_with_truncate},
	};
	sa_source_command(connection, copy_command(request->table));
	return &reader->source;
}

int64
sa_rows_read(const SaChangeSource *rows)
{
	return ((const Reader *) rows)->rows_received;
}
