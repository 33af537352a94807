/*
 * Records in the order they came, to be read any number of times. Memory holds the latest few
 * megabytes, and a temporary file the rest.
 */
#ifndef SA_SPOOL_H
#define SA_SPOOL_H

#include "access/xlogdefs.h"

typedef struct SaSpool SaSpool;

typedef struct SaSpoolRecord
{
	const char *data; /* as read, valid until the next call on the spool */
	int length;
	int flags;
	void *subject;
	XLogRecPtr scn;
} SaSpoolRecord;

/* In the current memory context, whose end also removes the file. */
extern SaSpool *sa_spool_create(void);

/* After an error in this, the spool is of no more use. */
extern void sa_spool_append(SaSpool *spool, const SaSpoolRecord *record);

/* Reads the record at the offset, and moves the offset past it. */
extern SaSpoolRecord sa_spool_read(SaSpool *spool, int64 *offset);

extern int64 sa_spool_end(const SaSpool *spool);
extern void sa_spool_reset(SaSpool *spool);

/* Says that the records before the offset will not be read again. Offsets stay as they are. */
extern void sa_spool_discard_before(SaSpool *spool, int64 offset);

#endif
