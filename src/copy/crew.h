/*
 * The copy workers of this apply worker. They outlast its connections to the source.
 */
#ifndef SA_CREW_H
#define SA_CREW_H

#include "common/error.h"

#define SA_COPY_JOB "copy worker"

/*
 * Starts copy workers until there are that many, or no more background workers are free. Returns
 * false if some are wanted, and for a while not even one could be had.
 */
extern bool sa_crew_keep(int wanted, const char *run_id);

/* Forgets those that have exited. Returns the error, if any, with which one wants the apply
 * stopped. */
extern const SaError *sa_crew_reap(void);

/* Ends one, if the process is of the crew, and waits until it is gone. */
extern void sa_crew_dismiss(pid_t pid);

extern bool sa_crew_is_empty(void);
extern char *sa_crew_pids(void); /* as an array's text */

#endif
