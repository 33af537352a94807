/*
 * Narrowing a table down to the rows that may differ, by exchanging hashes only.
 */
#ifndef SA_BUCKETS_H
#define SA_BUCKETS_H

#include "compare/plan.h"

typedef struct SaSuspects
{
	int64 source_rows; /* all of them, suspect or not */
	int bits;		   /* a row's bucket is this many low bits of its key's hash */
	int count;
	int64 *buckets; /* those that differ */
} SaSuspects;

/* Connected to SPI, with the cut's snapshot active. */
extern SaSuspects sa_find_suspects(const SaPlan *plan);

/* FROM and WHERE for one side's rows in these buckets. */
extern char *sa_from_suspects(const SaPlan *plan, SaSide side, const SaSuspects *suspects);

#endif
