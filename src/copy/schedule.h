/*
 * Choosing the next tables to copy.
 */
#ifndef SA_SCHEDULE_H
#define SA_SCHEDULE_H

#include "catalog/settings.h"

/*
 * For the leader, in a transaction between groups: gives some waiting tables their copy_order, and
 * starts to park their changes. Returns how many processes the scheduled tables can keep busy.
 */
extern int sa_schedule_copies(SaSettings *settings);

#endif
