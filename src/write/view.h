/*
 * What lies behind a view. The answers cannot be kept, since a change of a relation below does not
 * invalidate the target.
 */
#ifndef SA_VIEW_H
#define SA_VIEW_H

#include "utils/rel.h"

/* Whether this is a view with INSTEAD OF triggers or rules, or passes its writes down to one. */
extern bool sa_writes_instead(Relation relation);

/* Whether this is a view of a table whose row security applies when the current user reads it. */
extern bool sa_view_is_under_row_security(Relation relation);

#endif
