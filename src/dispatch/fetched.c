/*
 * Fetched values and DML handlers.
 */
#include "postgres.h"

#include "dispatch/fetched.h"

/* Keeps the values for the handler, and tells the write that there are none. */
static List *
fetch_for_handler(const List *key_columns, const List *columns)
{
	SaScope *scope = sa_current_scope;
	const SaChange *change = scope->change;
	List *texts = scope->fetch(key_columns, columns);

	if (texts == NIL)
		return NIL;

	Size size = change->shape->column_count * sizeof(SaValue);
	SaValue *values = memcpy(MemoryContextAlloc(scope->row_memory, size), change->new_values, size);

	for (int i = 0; i < list_length(texts); i++)
	{
		const char *fetched = list_nth(texts, i);
		int position = sa_shape_find_column(change->shape, list_nth(columns, i));

		/* Each further call of the handler therefore has fewer unsent values, so the calls end. */
		Assert(position >= 0 && values[position].state == SA_UNSENT);
		values[position] = fetched ? (SaValue){MemoryContextStrdup(scope->row_memory, fetched),
											   (int) strlen(fetched), SA_PRESENT}
								   : (SaValue){.state = SA_NULL};
	}
	scope->fetched_values = values;
	return NIL;
}

/* A fetched value ends up in a row that an UPDATE inserts, so either handler would be passed by. */
static bool
has_handler_of_new_values(const SaTableSettings *table)
{
	return table->dml_handlers[SA_INSERT] != NULL || table->dml_handlers[SA_UPDATE] != NULL;
}

SaFetchValues
sa_fetch_for_write(const SaScope *scope, const SaTableSettings *table)
{
	if (scope->fetch == NULL || !table->handle_collisions)
		return NULL;
	if (scope->is_in_dml_handler)
		return fetch_for_handler;
	if (has_handler_of_new_values(table) ||
		has_handler_of_new_values(sa_shape_settings(scope->settings, scope->change->shape)))
		return NULL;
	return scope->fetch;
}

bool
sa_take_fetched_values(SaScope *scope)
{
	if (scope->fetched_values == NULL)
		return false;
	scope->change->new_values = scope->fetched_values;
	scope->change->lcr = 0;
	scope->fetched_values = NULL;
	return true;
}
