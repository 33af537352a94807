/*
 * Waiting, under names that pg_stat_activity shows.
 */
#ifndef SA_WAIT_H
#define SA_WAIT_H

typedef enum SaWaitReason
{
	SA_WAIT_IDLE,
	SA_WAIT_RECEIVE,
	SA_WAIT_RETRY,
	SA_WAIT_TURN,
	SA_WAIT_FOLLOWERS,
	SA_WAIT_REASON_COUNT
} SaWaitReason;

extern uint32 sa_wait_event(SaWaitReason reason);

/* Until the time is up, the latch is set or the socket, if valid, is readable. Takes interrupts. */
extern void sa_wait(pgsocket socket, long milliseconds, SaWaitReason reason);

/* For the whole time, before a retry. */
extern void sa_sleep(int64 milliseconds);

#endif
