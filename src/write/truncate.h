/*
 * TRUNCATE. A table that a foreign key references can only be truncated together with the tables
 * that reference it, so it waits until its group has been seen whole. Any other goes at once, and
 * a handler may rely on that.
 */
#ifndef SA_TRUNCATE_H
#define SA_TRUNCATE_H

#include "write/binding.h"
#include "write/write.h"

/* Deletes the rows if TRUNCATE cannot be used, and otherwise only notes the table. */
extern void sa_truncate(const SaWriteRequest *request, const SaBinding *binding);

/* Truncates the noted tables: all, or while the group continues those that need not wait. */
extern void sa_truncate_run_ready(bool group_continues);

/* Truncates the tables that still wait, unless they are of this group. Cheap if there are none. */
extern void sa_truncate_leave_group(int64 next_group);

/* At the start of a source transaction, and at the end of a local one. */
extern void sa_truncate_forget(void);
extern void sa_truncate_abort(SubTransactionId aborted);

#endif
