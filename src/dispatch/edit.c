/*
 * Editing a queued change in a user's own transaction.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/datum.h"

#include "change/lcr.h"
#include "dispatch/edit.h"
#include "dispatch/scope.h"
#include "dispatch/session_guard.h"
#include "queue/give_up.h"
#include "queue/touches.h"
#include "write/deferred.h"

/* The replacement takes the place of the stored change in its source transaction. */
static Datum
in_place_of(Datum stored, Datum lcr)
{
	static const SaLcrField kept[] = {
		SA_LCR_APPLY_NAME, SA_LCR_SOURCE_DATABASE_NAME, SA_LCR_TRANSACTION_ID, SA_LCR_SCN,
		SA_LCR_COMMIT_SCN, SA_LCR_COMMIT_TIME,			SA_LCR_MESSAGE_NUMBER};
	SaLcrFields old_fields;
	SaLcrFields fields;

	sa_lcr_deform(stored, &old_fields);
	sa_lcr_deform(lcr, &fields);
	for (size_t i = 0; i < lengthof(kept); i++)
	{
		fields.values[kept[i]] = old_fields.values[kept[i]];
		fields.nulls[kept[i]] = old_fields.nulls[kept[i]];
	}
	return sa_lcr_form(&fields);
}

/* Reading a key's values can run users' code, so it takes the precautions of a retry. */
static void
reorder(const SaQueueEntry *entry, int64 message_number, const SaChange *change)
{
	SaSettings *settings = sa_settings_get(entry->source.transaction.apply_name);

	sa_run_pending_triggers();

	const List *temporary_objects = sa_temporary_objects();
	int guc_nest_level = NewGUCNestLevel();

	sa_set_apply_environment(settings, GUC_ACTION_SAVE);
	sa_deferred_begin();
	sa_replace_touch(settings, entry->id, message_number, change);
	sa_deferred_check();
	AtEOXact_GUC(false, guc_nest_level);
	sa_drop_new_temporary_objects(temporary_objects);
}

void
sa_edit_message(const SaQueueEntry *entry, int64 message_number, Datum lcr)
{
	Datum stored = sa_queue_message(entry->id, message_number);
	SaChange change;

	if (sa_current_scope != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot edit a queued transaction while a change is being applied"),
				errhint("Edit from a session, not from a handler or a trigger."));
	if (lcr == 0)
	{
		reorder(entry, message_number, NULL);
		sa_give_up_message(entry, message_number, GetUserId());
		return;
	}
	sa_change_from_lcr(in_place_of(stored, lcr), &change);
	if (datum_image_eq(change.lcr, stored, false, -1))
		return;
	reorder(entry, message_number, &change);
	sa_queue_replace_message(entry, message_number, change.lcr);
	sa_log_intervention(GetUserId(), entry->source.transaction.apply_name,
						psprintf("has replaced message " INT64_FORMAT
								 " of queued transaction " INT64_FORMAT,
								 message_number, entry->id));
}
