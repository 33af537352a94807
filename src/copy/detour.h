/*
 * Taking the changes of tables under copy out of the stream.
 *
 * A change is left out if a snapshot that is yet to be taken will hold it, and parked once its
 * table's snapshot may have been taken. A detour stands between the stream's feed and the applier.
 */
#ifndef SA_DETOUR_H
#define SA_DETOUR_H

#include "apply/applier.h"

typedef struct SaDetour SaDetour;

/* Wraps the applier's feed, for as long as the applier lasts. */
extern SaDetour *sa_detour_create(SaApplier *applier);

/* The changes of the feed's transaction in hand that are to be applied now. */
extern SaChangeSource *sa_detour_filter(SaDetour *detour, SaChangeSource *received);

/* Whether that filter has taken a change out so far. */
extern bool sa_detour_has_taken_changes(const SaDetour *detour);

/* Between groups, when a table's state may have changed. */
extern void sa_detour_forget(SaDetour *detour);

/* Whether a table that no list has shown has come by since the last call. */
extern bool sa_detour_take_newcomer(SaDetour *detour);

/* While the tables cannot be listed, the source is not asked about a new one either. */
extern void sa_detour_note_listing(SaDetour *detour, bool has_succeeded);

#endif
