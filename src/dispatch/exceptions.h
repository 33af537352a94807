/*
 * The user's exceptions tables.
 */
#ifndef SA_EXCEPTIONS_H
#define SA_EXCEPTIONS_H

#include "dispatch/handler.h"

/* Inserts a row for the change into its table's exceptions table. Raises if it has none. */
extern void sa_write_exception(SaScope *scope, SaChange *change, const SaFailure *failure);

#endif
