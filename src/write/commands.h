/*
 * Writing an INSERT, an UPDATE or a DELETE to a bound target.
 */
#ifndef SA_COMMANDS_H
#define SA_COMMANDS_H

#include "write/binding.h"
#include "write/write.h"

/* The caller is the target's writer. */
extern SaWriteResult sa_write_row(const SaWriteRequest *request, const SaBinding *binding);

#endif
