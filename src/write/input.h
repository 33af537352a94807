/*
 * From a value's text to its datum.
 */
#ifndef SA_INPUT_H
#define SA_INPUT_H

#include "fmgr.h"

/* The same as InputFunctionCall, but quicker for some types in the form that sources send. */
extern Datum sa_call_input(FmgrInfo *input, const char *text, Oid parameter, int32 typmod);

#endif
