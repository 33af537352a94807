/*
 * Finding a row in one plain table.
 */
#ifndef SA_LOOKUP_H
#define SA_LOOKUP_H

#include "write/row.h"

/* A hash of the key as it was sent. Call it before parsing the cells. */
extern uint32 sa_hash_sent_key(const SaKey *key, const SaCell *cells);

/*
 * Looks, with the active snapshot, for found->key with the values found->key_cells, and fills in
 * the rest. If `found` holds a row already, only a likelier one replaces it. Locks nothing. Returns
 * how many rows it took, counting past one only for a substitute key.
 */
extern int sa_lookup(SaTarget *table, SaFoundRow *found);

/* Notes where an update has put the row, for the next lookup of the same key. */
extern void sa_note_new_version(const SaFoundRow *found, ItemPointer tid);

/* How often a row that its own transaction had already updated was looked up again. */
extern uint64 sa_repeated_update_count;

/* How often the next version of such a row was the last that would fit its page. */
extern uint64 sa_crowded_update_count;

#endif
