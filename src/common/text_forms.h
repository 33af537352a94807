/*
 * The settings under which a value and its text form convert to one another without loss.
 */
#ifndef SA_TEXT_FORMS_H
#define SA_TEXT_FORMS_H

#include "utils/guc.h"

/* Changes those settings that differ: for the session, or for the current GUC nest level. */
extern void sa_set_text_forms(GucAction action);

/*
 * Pins the settings until sa_unpin_text_forms is given the result, or until an abort. Nearly free
 * where they already hold, as they do under an apply.
 */
extern int sa_pin_text_forms(void);
extern void sa_unpin_text_forms(int pin);

#endif
