/*
 * What surrounds the write of any change: its target, its role, and a repeat after a late
 * duplicate.
 */
#include "postgres.h"

#include "common/role.h"
#include "common/tag.h"
#include "write/commands.h"
#include "write/deferred.h"
#include "write/insert_buffer.h"
#include "write/target_cache.h"
#include "write/truncate.h"
#include "write/write.h"

/* Each further try takes another transaction that deletes the row, and one that inserts it. */
#define MAX_TRIES_AFTER_DUPLICATE 8

static void
refuse_source_table(const SaTarget *target, SaWriteResult *result)
{
	result->error = sa_error_make(
		ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
		psprintf("table %s is both the source and the destination of a change", target->sql_name),
		"The apply reads from this very database.",
		"Name another destination with map_table, or set a DML handler.");
	result->error->must_stop = true;
	result->error->schema_name = pstrdup(target->owner_name);
	result->error->table_name = pstrdup(target->name);
}

static bool
may_join_buffer(const SaWriteRequest *request)
{
	const SaTableSettings *settings = request->settings;

	return request->may_buffer && request->change->command == SA_INSERT && !request->look_first &&
		   !settings->handle_collisions && settings->conflict_handlers[SA_INSERT_EXISTS] == NIL;
}

static SaWriteResult
write_change(const SaWriteRequest *request)
{
	static uint64 previous_target = 0;
	const SaChange *change = request->change;

	if (!may_join_buffer(request))
		sa_buffer_flush();

	uint64 use = sa_use_begin();
	const SaBinding *binding =
		sa_bind(use, change->shape, request->invoker, request->is_default_write);

	if (binding == NULL)
		sa_raise_missing_table(change->shape);

	SaTarget *target = binding->target;
	SaWriteResult result = {.outcome = (SaOutcome) change->command, .writer = target->writer};

	if (target->serial != previous_target)
		sa_buffer_flush();
	previous_target = target->serial;

	bool is_outermost = sa_tag_begin_write();
	SaRoleSwitch role_switch = sa_become(target->writer);

	sa_note_acting_role(target->writer);
	if (binding->is_source_table && request->settings->apply->source_is_local)
		refuse_source_table(target, &result);
	else if (change->command == SA_TRUNCATE)
		sa_truncate(request, binding);
	else
		result = sa_write_row(request, binding);
	sa_revert(&role_switch);
	sa_tag_end_write(is_outermost);
	sa_use_end(use);
	if (change->command == SA_TRUNCATE && result.error == NULL)
		sa_truncate_run_ready(request->truncate_continues);
	return result;
}

static bool
has_stamps(const SaWriteRequest *request)
{
	uint64 use = sa_use_begin();
	const SaBinding *binding =
		sa_bind(use, request->change->shape, request->invoker, request->is_default_write);
	bool has_column = binding != NULL && binding->target->stamp_column != NULL;

	sa_use_end(use);
	return has_column;
}

static bool
resolves_duplicates(const SaWriteRequest *request)
{
	const SaTableSettings *settings = request->settings;

	return request->resolve_conflicts && request->change->new_values != NULL &&
		   (settings->handle_collisions || settings->conflict_handlers[SA_INSERT_EXISTS] != NIL ||
			settings->conflict_handlers[SA_UPDATE_MISSING] != NIL || has_stamps(request));
}

typedef struct GuardedWrite
{
	const SaWriteRequest *request;
	SaWriteResult result;
} GuardedWrite;

static SaError *
write_guarded(void *argument)
{
	GuardedWrite *guarded = argument;

	guarded->result = write_change(guarded->request);
	return NULL;
}

/*
 * A search cannot see a row that another transaction has yet to commit. The write then waits for
 * that transaction in the unique index, and fails. Repeated, it finds the row and resolves the
 * collision. A duplicate that no setting resolves, as in a second index, fails every time.
 */
static SaWriteResult
write_past_late_duplicates(const SaWriteRequest *request)
{
	if (likely(!request->is_last_try) || !resolves_duplicates(request))
		return write_change(request);

	GuardedWrite guarded = {request};

	sa_buffer_flush();
	for (int tries = 1;; tries++)
	{
		const SaError *error = sa_guard(write_guarded, &guarded);

		if (error == NULL)
			return guarded.result;
		if (error->sqlstate != ERRCODE_UNIQUE_VIOLATION || tries == MAX_TRIES_AFTER_DUPLICATE)
			sa_error_raise(error);
	}
}

uint64 sa_surprise_count;

SaWriteResult
sa_write(const SaWriteRequest *request)
{
	SaWriteResult result = write_past_late_duplicates(request);

	sa_surprise_count += result.error != NULL || result.outcome >= SA_COUNT_COLLISION;
	return result;
}
