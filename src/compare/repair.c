/*
 * Passing repairs through temporary files, and applying them.
 */
#include "postgres.h"

#include <fcntl.h>

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/backend_status.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "apply/state.h"
#include "compare/packed_row.h"
#include "compare/repair.h"
#include "mapping/route.h"
#include "queue/entries.h"
#include "queue/touches.h"

/* It holds the table's schema and name, its columns, and those of its replica identity. */
#define SHAPE_FILE "shape"

/* One reading of the file of a command, which gives changes of that command or another. */
typedef struct Pass
{
	SaCommand stored;
	SaCommand given;
} Pass;

static const Pass plain_passes[] = {
	{SA_DELETE, SA_DELETE}, {SA_UPDATE, SA_UPDATE}, {SA_INSERT, SA_INSERT}};

/* Rows that have to swap unique values can be updated in no order. */
static const Pass splitting_passes[] = {
	{SA_DELETE, SA_DELETE}, {SA_UPDATE, SA_DELETE}, {SA_UPDATE, SA_INSERT}, {SA_INSERT, SA_INSERT}};

typedef struct Position
{
	int pass;
	int file_number;
	off_t offset;
	SaRepairCounts counts;
	bool awaits_outcome; /* of the last change, which has been counted as written */
} Position;

typedef struct Reader
{
	SaChangeSource source;
	const SaChannel *channel;
	SaSettings *settings;
	SaScope scope;
	bool has_queue;
	SaShape *shape;
	BufFile *changes[SA_DELETE + 1];
	const Pass *passes;
	int pass_count;
	Position position; /* its place in the file is kept by the file */
	Position mark;
} Reader;

static BufFile *
create_file(const SaChannel *channel, const char *name)
{
	return BufFileCreateFileSet(&channel->shared->files.fs, name);
}

static BufFile *
open_file(const SaChannel *channel, const char *name)
{
	return BufFileOpenFileSet(&channel->shared->files.fs, name, O_RDONLY, false);
}

static void
write_shape(BufFile *file, const SaShape *shape)
{
	SaValue *names = palloc(shape->column_count * sizeof(SaValue));
	SaValue *identity = palloc(shape->column_count * sizeof(SaValue));

	for (int i = 0; i < shape->column_count; i++)
	{
		names[i] = sa_value_of(shape->columns[i]);
		identity[i] = sa_value_of(shape->in_identity[i] ? "" : NULL);
	}
	sa_write_packed_row(file, (SaValue[]){sa_value_of(shape->owner), sa_value_of(shape->name)}, 2);
	sa_write_packed_row(file, names, shape->column_count);
	sa_write_packed_row(file, identity, shape->column_count);
}

static SaShape *
read_shape(BufFile *file)
{
	int count;
	const SaValue *table = sa_read_packed_row(file, NULL);
	const SaValue *names = sa_read_packed_row(file, &count);
	const SaValue *identity = sa_read_packed_row(file, NULL);
	SaShape *shape = sa_shape_make(table[0].text, table[1].text, count);

	shape->source_owner = shape->owner;
	shape->source_name = shape->name;
	shape->column_count = count;
	shape->in_identity = palloc(count * sizeof(bool));
	for (int i = 0; i < count; i++)
	{
		shape->columns[i] = names[i].text;
		shape->in_identity[i] = identity[i].state == SA_PRESENT;
		shape->has_identity |= shape->in_identity[i];
	}
	return shape;
}

SaRepairFiles
sa_repair_begin(const SaChannel *channel, const SaShape *shape)
{
	SaRepairFiles files = {shape->column_count};

	SharedFileSetInit(&channel->shared->files, channel->segment);

	BufFile *shape_file = create_file(channel, SHAPE_FILE);

	write_shape(shape_file, shape);
	BufFileClose(shape_file);
	for (size_t command = 0; command < lengthof(files.changes); command++)
		files.changes[command] = create_file(channel, sa_command_name(command));
	return files;
}

void
sa_repair_add(const SaRepairFiles *files, const SaChange *change)
{
	if (change->command != SA_INSERT)
		sa_write_packed_row(files->changes[change->command], change->old_values,
							files->column_count);
	if (change->command != SA_DELETE)
		sa_write_packed_row(files->changes[change->command], change->new_values,
							files->column_count);
}

void
sa_repair_hand_over(const SaChannel *channel, const SaRepairFiles *files)
{
	for (size_t command = 0; command < lengthof(files->changes); command++)
		BufFileClose(files->changes[command]);
	sa_channel_enter_stage(channel, SA_STAGE_REPAIRING);
}

static void
go_to(Reader *reader, Position position)
{
	reader->position = position;
	if (position.pass < reader->pass_count &&
		BufFileSeek(reader->changes[reader->passes[position.pass].stored], position.file_number,
					position.offset, SEEK_SET) != 0)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not seek in a temporary file of repairs"));
}

/* Returns false at the end of the pass. */
static bool
read_change(Reader *reader, const Pass *pass, SaChange *change)
{
	BufFile *file = reader->changes[pass->stored];
	SaValue *first = sa_read_packed_row(file, NULL);
	SaValue *last = first && pass->stored == SA_UPDATE ? sa_read_packed_row(file, NULL) : first;

	*change = (SaChange){.command = pass->given,
						 .shape = reader->shape,
						 .old_values = pass->given == SA_INSERT ? NULL : first,
						 .new_values = pass->given == SA_DELETE ? NULL : last,
						 .transaction = &reader->source.transaction,
						 .scn = reader->source.transaction.commit_scn};
	return first != NULL;
}

typedef struct OneChange
{
	SaChangeSource source;
	const SaChange *change;
} OneChange;

static bool
give_one_change(SaChangeSource *source, SaChange *change)
{
	OneChange *one = (OneChange *) source;

	if (one->change == NULL)
		return false;
	*change = *one->change;
	one->change = NULL;
	return true;
}

/* The queue knows rows by their mapped names. */
static bool
is_touched_by_queue(const Reader *reader, const SaChange *change)
{
	OneChange one = {{give_one_change, .transaction = reader->source.transaction}, change};
	SaRoutedSource routed = sa_route_changes(&one.source, reader->settings);
	SaChange mapped;

	return routed.source.next(&routed.source, &mapped) &&
		   sa_blocker_of_change(reader->settings, &mapped) != 0;
}

/* Returns whether the change is to be written. A split update counts once. */
static bool
count_change(Reader *reader, const Pass *pass, const SaChange *change)
{
	SaRepairCounts *counts = &reader->position.counts;
	bool is_withheld = reader->has_queue && is_touched_by_queue(reader, change);

	if (pass->given == pass->stored || pass->given == SA_INSERT)
	{
		(*(is_withheld ? &counts->withheld : &counts->written[pass->stored]))++;
		reader->position.awaits_outcome = !is_withheld;
	}
	return !is_withheld;
}

static void
count_outcome(Reader *reader)
{
	Position *position = &reader->position;

	if (position->awaits_outcome && reader->scope.is_left_out)
	{
		position->counts.written[reader->passes[position->pass].stored]--;
		position->counts.lost++;
	}
	position->awaits_outcome = false;
}

static bool
next_repair(SaChangeSource *source, SaChange *change)
{
	Reader *reader = (Reader *) source;
	MemoryContext outer = CurrentMemoryContext;
	MemoryContext scratch = NULL;

	if (sa_channel_is_over(reader->channel))
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED), errmsg("the repair has been cancelled"));
	count_outcome(reader);

	/* Any number of rows may be withheld, so all but the first are read into scratch memory. */
	while (reader->position.pass < reader->pass_count)
	{
		const Pass *pass = &reader->passes[reader->position.pass];

		if (!read_change(reader, pass, change))
			go_to(reader, (Position){reader->position.pass + 1, .counts = reader->position.counts});
		else if (count_change(reader, pass, change))
			break;
		CHECK_FOR_INTERRUPTS();
		if (scratch == NULL)
			scratch = AllocSetContextCreate(outer, "withheld repair", ALLOCSET_DEFAULT_SIZES);
		MemoryContextReset(scratch);
		MemoryContextSwitchTo(scratch);
	}
	MemoryContextSwitchTo(outer);
	return reader->position.pass < reader->pass_count;
}

static void
mark_repair(SaChangeSource *source)
{
	Reader *reader = (Reader *) source;
	Position *mark = &reader->mark;

	count_outcome(reader);
	*mark = reader->position;
	if (mark->pass < reader->pass_count)
		BufFileTell(reader->changes[reader->passes[mark->pass].stored], &mark->file_number,
					&mark->offset);
}

static void
rewind_repairs(SaChangeSource *source, SaRewindPoint point)
{
	Reader *reader = (Reader *) source;

	go_to(reader, point == SA_TO_MARK ? reader->mark : (Position){0});
}

static Reader
open_reader(const SaApplier *applier, const SaChannel *channel, bool has_queue)
{
	Reader reader = {
		.source = {next_repair,
				   mark_repair,
				   rewind_repairs,
				   {.kind = SA_TABLE_REPAIR,
					.commit_scn = applier->applied_scn,
					.commit_time = GetCurrentTimestamp()}},
		.channel = channel,
		.settings = applier->settings,
		.has_queue = has_queue,
	};

	SharedFileSetAttach(&channel->shared->files, channel->segment);

	BufFile *shape_file = open_file(channel, SHAPE_FILE);

	reader.shape = read_shape(shape_file);
	BufFileClose(shape_file);
	for (size_t command = 0; command < lengthof(reader.changes); command++)
		reader.changes[command] = open_file(channel, sa_command_name(command));
	return reader;
}

/* No rule acts, since a repair that was ignored or queued would only look as if it were done. */
static SaError *
apply_passes(SaApplier *applier, Reader *reader, const Pass *passes, int pass_count)
{
	SaRoutedSource routed = sa_route_changes(&reader->source, applier->settings);

	reader->scope = applier->scope;
	reader->scope.obeys_rules = false;
	reader->scope.queue_position = 0;
	reader->passes = passes;
	reader->pass_count = pass_count;

	SaVerdict verdict = sa_apply_guarded(&reader->scope, &routed.source);

	return verdict.kind == SA_APPLIED ? NULL : verdict.error;
}

/* Returns false if the repairs may be out of date, since a queued entry has been executed. */
static bool
apply_and_commit(SaApplier *applier, const SaChannel *channel, int64 queue_length)
{
	sa_begin_applying(applier);
	sa_order_forget();

	Reader reader = open_reader(applier, channel, queue_length > 0);
	SaError *error = apply_passes(applier, &reader, plain_passes, lengthof(plain_passes));

	if (error && error->sqlstate == ERRCODE_UNIQUE_VIOLATION && channel->shared->may_split_updates)
		error = apply_passes(applier, &reader, splitting_passes, lengthof(splitting_passes));
	if (sa_queue_length(applier->apply_name) != queue_length)
		return false;
	if (error)
		sa_error_raise(error);
	for (size_t command = 0; command < lengthof(reader.changes); command++)
		BufFileClose(reader.changes[command]);
	sa_state_commit_beside(applier);
	sa_state_flush(applier);
	channel->shared->counts = reader.position.counts;
	return true;
}

static void
copy_clipped(char *to, const char *from, int size)
{
	strlcpy(to, from, pg_mbcliplen(from, (int) strlen(from), size - 1) + 1);
}

static void
report_failure(const SaChannel *channel, const SaError *error)
{
	SaSharedChannel *shared = channel->shared;

	shared->sqlstate = error->sqlstate;
	copy_clipped(shared->message, error->message, sizeof(shared->message));
	copy_clipped(shared->detail, error->detail ? error->detail : "", sizeof(shared->detail));
	sa_channel_enter_stage(channel, SA_STAGE_REPAIR_FAILED);
}

void
sa_repair(SaApplier *applier, const SaChannel *channel, int64 queue_length)
{
	const SaError *volatile error = NULL;
	volatile bool has_committed = false;

	pgstat_report_activity(STATE_RUNNING, "repairing a table");
	MemoryContextSwitchTo(applier->transaction_memory);
	PG_TRY();
	{
		has_committed = apply_and_commit(applier, channel, queue_length);
	}
	PG_CATCH();
	{
		error = sa_error_capture(applier->transaction_memory);
		FlushErrorState();
	}
	PG_END_TRY();

	if (has_committed)
		sa_channel_enter_stage(channel, SA_STAGE_REPAIRED);
	else
		sa_roll_back(applier);
	if (error)
		report_failure(channel, error);
}
