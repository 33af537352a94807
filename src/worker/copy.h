/*
 * The initial copy, and the copies that instantiate_table asks for.
 *
 * The stream stands still meanwhile. Each table's rows commit together with the position of their
 * snapshot, and the stream then leaves out that table's earlier changes.
 */
#ifndef SA_COPY_H
#define SA_COPY_H

#include "worker/session.h"

/* Between groups. */
extern bool sa_has_copies_to_make(const SaSession *session);

/* Makes some or all of them over the session's connection, which is then fit for nothing else. */
extern void sa_make_copies(SaSession *session);

#endif
