/*
 * A row's values as one string of bytes, to be sorted or put in a file. Equal rows pack alike.
 */
#ifndef SA_PACKED_ROW_H
#define SA_PACKED_ROW_H

#include "storage/buffile.h"

#include "change/change.h"

extern SaValue sa_value_of(const char *text); /* NULL is SQL NULL */

extern bytea *sa_pack_row(const SaValue *values, int count);

/* The values point into `packed`. `count` may be NULL. */
extern SaValue *sa_unpack_row(const bytea *packed, int *count);

extern int sa_compare_packed_rows(const bytea *one, const bytea *other);

extern void sa_write_packed_row(BufFile *file, const SaValue *values, int count);
extern SaValue *sa_read_packed_row(BufFile *file, int *count); /* NULL at the end */

#endif
