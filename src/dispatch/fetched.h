/*
 * Keeping the values that collision handling fetches from the source from passing a DML handler by.
 *
 * A write on behalf of a DML handler never stores such a value. It fails with SA004, and if the
 * handler fails with it, the handler is called again with the value in its LCR.
 */
#ifndef SA_FETCHED_H
#define SA_FETCHED_H

#include "dispatch/scope.h"

/* How a write to `table`, while the scope's change is applied, may fetch. NULL if it may not. */
extern SaFetchValues sa_fetch_for_write(const SaScope *scope, const SaTableSettings *table);

/* Puts what was fetched for the handler into the scope's change. Returns false if nothing was. */
extern bool sa_take_fetched_values(SaScope *scope);

#endif
