/*
 * Converting between a value and its text form without loss, whatever the session's settings.
 *
 * Input and output functions depend on DateStyle, lc_monetary and other settings. Those are pinned
 * around the conversion alone, so that triggers, checks and handlers see the database's own.
 */
#ifndef SA_TEXT_FORMS_H
#define SA_TEXT_FORMS_H

#include "fmgr.h"
#include "utils/guc.h"

/* The settings that a type's text form depends on. Each value includes those before it. */
typedef enum SaTextForm
{
	SA_FORM_FIXED,
	SA_FORM_STYLED,	 /* those for dates, intervals, floats, bytea, arrays and xml */
	SA_FORM_MONETARY /* lc_monetary too, which is seldom "C" and is slow to change */
} SaTextForm;

extern SaTextForm sa_text_form_of(Oid type);

/*
 * Pins the settings until sa_unpin_text_form is given the result, or until an abort. This is nearly
 * free where they hold already, as all but lc_monetary do by default.
 */
extern int sa_pin_text_form(SaTextForm form);
extern void sa_unpin_text_form(int pin);

/* Undoes the session's own SETs of these settings: for good, or for the current GUC nest level. */
extern void sa_reset_text_forms(GucAction action);

typedef struct SaOutput
{
	FmgrInfo function;
	SaTextForm form;
} SaOutput;

extern void sa_output_init(SaOutput *output, Oid type, MemoryContext memory);
extern char *sa_call_output(SaOutput *output, Datum value);

/* The same for a single value, where looking up the type each time does not matter. */
extern char *sa_value_text(Oid type, Datum value);

#endif
