/*
 * The tuples in pgoutput's INSERT, UPDATE and DELETE messages.
 */
#ifndef SA_TUPLE_H
#define SA_TUPLE_H

#include "lib/stringinfo.h"

#include "change/change.h"

/* In both, the cursor stands at a tuple's marker. */
extern bool sa_next_tuple_is_old(const StringInfoData *message);

/* One value for each column of the shape, in the current memory context. */
extern SaValue *sa_read_tuple(StringInfo message, const SaShape *shape);

#endif
