/*
 * Whether the library and this database's schema are of the same release.
 */
#ifndef SA_VERSION_H
#define SA_VERSION_H

extern void sa_version_init(void);

#endif
