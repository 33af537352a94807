/*
 * Waits.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "common/compat.h"
#include "common/wait.h"

uint32
sa_wait_event(SaWaitReason reason)
{
	static const char *const names[SA_WAIT_REASON_COUNT] = {
		"StreamsApplyIdle", "StreamsApplyReceive", "StreamsApplyRetryDelay", "StreamsApplyTurn",
		"StreamsApplyFollowers"};
	static uint32 events[SA_WAIT_REASON_COUNT];

	if (events[reason] == 0 && names[reason] != NULL)
		events[reason] = sa_named_wait_event(names[reason]);
	return events[reason];
}

void
sa_wait(pgsocket socket, long milliseconds, SaWaitReason reason)
{
	int events = WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH;

	if (socket == PGINVALID_SOCKET)
		(void) WaitLatch(MyLatch, events, milliseconds, sa_wait_event(reason));
	else
		(void) WaitLatchOrSocket(MyLatch, events | WL_SOCKET_READABLE, socket, milliseconds,
								 sa_wait_event(reason));
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

void
sa_sleep(int64 milliseconds)
{
	TimestampTz start = GetCurrentTimestamp();
	int64 left;

	CHECK_FOR_INTERRUPTS();
	while ((left = milliseconds - (GetCurrentTimestamp() - start) / 1000) > 0)
		sa_wait(PGINVALID_SOCKET, (long) Min(left, PG_INT32_MAX), SA_WAIT_RETRY);
}
