/*
 * Keeping a handler or trigger from leaving code in the session that someone else would then run.
 */
#ifndef SA_SESSION_GUARD_H
#define SA_SESSION_GUARD_H

#include "nodes/pg_list.h"

/* Refuses held cursors and prepared statements. */
extern void sa_session_guard_init(void);

/*
 * A temporary object hides others of its name from the caller's next statement. So list them before
 * applying changes in a user's session, and afterwards drop the new ones of lesser roles.
 */
extern List *sa_temporary_objects(void);
extern void sa_drop_new_temporary_objects(const List *before);

#endif
