/*
 * Leaving room in the shared lock table, which every session of the cluster needs.
 */
#ifndef SA_LOCK_ROOM_H
#define SA_LOCK_ROOM_H

extern uint64 sa_lock_shortage_count;

extern void sa_note_locks_taken(int count);
extern void sa_note_locks_released(void);

/* Looks only once many locks have been taken, and then counts the shortage that it finds. */
extern bool sa_locks_run_short(void);

#endif
