/*
 * Ties what writes keep between calls to transactions, savepoints and utility commands.
 */
#ifndef SA_LIFETIME_H
#define SA_LIFETIME_H

extern void sa_write_init(void);

/* Counts the utility commands of this process that may have changed the schema. */
extern uint64 sa_ddl_count;

#endif
