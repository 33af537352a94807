/*
 * Helpers: further background workers of one apply, such as those that copy tables.
 *
 * An apply's worker starts them, and does not leave the registry until all of them have. So whoever
 * has waited for the worker has waited for its helpers too.
 */
#ifndef SA_HELPERS_H
#define SA_HELPERS_H

#include "nodes/pg_list.h"

#include "launcher/registry.h"

typedef struct SaHelper SaHelper;

/*
 * For the worker: runs a PGDLLEXPORT function of this library in a new process, whose type is
 * "streams_apply <job>". The argument, of at most 120 bytes, is copied. Returns NULL if no
 * background worker is free. The worker's latch is set when the helper starts and when it exits.
 */
extern SaHelper *sa_helper_start(const char *job, const char *function, const void *argument,
								 Size size);

/* False once it has exited, or has failed to start. */
extern bool sa_helper_is_running(const SaHelper *helper);
extern pid_t sa_helper_pid(const SaHelper *helper); /* 0 unless it is running */

/* What it last reported. This outlasts its exit, so that a fault can be read. */
extern SaWorkerReport sa_helper_report(const SaHelper *helper);

/* Ends the process if it still runs, waits until it is gone, and frees the handle. */
extern void sa_helper_end(SaHelper *helper);

/* For a helper: claims its entry, or exits if it is no longer wanted. Returns its argument. */
extern const void *sa_helper_attach(Datum main_arg, Oid *database, NameData *apply_name);

/* For a helper: sets the worker's latch. */
extern void sa_wake_worker(void);

typedef struct SaHelperStatus
{
	pid_t pid;
	NameData job;
	SaWorkerReport report;
} SaHelperStatus;

/* For sessions: an SaHelperStatus for each running helper of an apply of this database. */
extern List *sa_read_helper_reports(const char *apply_name);

#endif
