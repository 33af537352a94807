/*
 * Whether the code that an insert runs could read the rows inserted before it. If it could, those
 * rows must not wait in a buffer. A user's function counts unless it is declared IMMUTABLE.
 */
#ifndef SA_VOLATILITY_H
#define SA_VOLATILITY_H

#include "access/tupdesc.h"
#include "utils/snapmgr.h"

extern bool sa_may_read_rows(Node *expression);

/* Looks at the table's checks, and at those of the domains anywhere within its columns' types. */
extern bool sa_checks_may_read_rows(TupleDesc table);

/*
 * These bracket code that may read rows, once the buffer is flushed. A stable function reads under
 * the active snapshot, which would otherwise be as old as the source transaction's first change.
 */
static inline void
sa_begin_reading(bool may_read)
{
	if (unlikely(may_read))
		PushActiveSnapshot(GetTransactionSnapshot());
}

static inline void
sa_end_reading(bool may_read)
{
	if (unlikely(may_read))
		PopActiveSnapshot();
}

#endif
