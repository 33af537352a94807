/*
 * set_error_message: replacing or leaving out one change of a queued transaction.
 */
#ifndef SA_EDIT_H
#define SA_EDIT_H

#include "queue/entries.h"

/* The entry is locked, and the current user administers its apply. An lcr of 0 leaves it out. */
extern void sa_edit_message(const SaQueueEntry *entry, int64 message_number, Datum lcr);

#endif
