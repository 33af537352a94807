/*
 * Asking the kernel for the pages that coming changes will need, so that it reads them side by
 * side.
 *
 * This takes no lock, and of users' code it runs only the input and comparison functions of types.
 * It therefore serves only tables that the transaction has open for direct writes, and B-trees on
 * plain columns.
 */
#ifndef SA_PREFETCH_H
#define SA_PREFETCH_H

#include "nodes/pg_list.h"

/* Takes a List of SaChange, between two writes. Raises only passing faults. */
extern void sa_prefetch(List *changes);

#endif
