/*
 * The process that starts a worker for each enabled apply of the cluster.
 */
#ifndef SA_LAUNCHER_H
#define SA_LAUNCHER_H

/* For _PG_init, while preloading. */
extern void sa_launcher_init(void);

#endif
