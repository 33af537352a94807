/*
 * Queued changes that a person gives up. They are counted, and the log says who did it.
 */
#ifndef SA_QUEUE_GIVE_UP_H
#define SA_QUEUE_GIVE_UP_H

#include "queue/entries.h"
#include "queue/ids.h"

/*
 * Removes those of the entries that are still there, and returns their number. Their changes go to
 * the discards if `keeps_changes`, and otherwise count as ignored.
 */
extern int sa_give_up_entries(const SaIds *ids, bool keeps_changes, Oid role);

/* Leaves a message out of a locked entry. Its keys are the caller's concern. */
extern void sa_give_up_message(const SaQueueEntry *entry, int64 message_number, Oid role);

/* `deed` is as in "has deleted queued transaction 7". */
extern void sa_log_intervention(Oid role, const char *apply_name, const char *deed);

#endif
