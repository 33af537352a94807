/*
 * Gets workers out of the way of DROP EXTENSION, DROP DATABASE and CREATE DATABASE ... TEMPLATE.
 */
#ifndef SA_DROP_HOOKS_H
#define SA_DROP_HOOKS_H

/* For _PG_init, while preloading. */
extern void sa_drop_hooks_init(void);

#endif
