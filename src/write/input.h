/*
 * From a value's text to its datum.
 *
 * Reading a value and checking it against its domain are two steps. A domain's check is the user's
 * code, so it runs under the database's settings; and it is for values that are to be stored, not
 * for the old values by which a row is found.
 */
#ifndef SA_INPUT_H
#define SA_INPUT_H

#include "common/text_forms.h"

typedef struct SaInput
{
	FmgrInfo function; /* of the base type, as are the next three */
	Oid parameter;
	int32 typmod;
	SaTextForm form;
	Oid domain; /* invalid if the type is none */
	void *domain_cache;
} SaInput;

extern void sa_input_init(SaInput *input, Oid type, int32 typmod, MemoryContext memory);

/* Reads a value of the base type. A NULL text gives 0. */
extern Datum sa_call_input(SaInput *input, const char *text);
extern void sa_check_domain(SaInput *input, Datum value, bool is_null);

#endif
