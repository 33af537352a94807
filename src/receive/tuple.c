/*
 * Reading tuples. The server's own reader allocates for each column, which made it a twentieth of
 * a plain insert.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "port/pg_bswap.h"
#include "replication/logicalproto.h"

#include "common/compat.h"
#include "receive/tuple.h"

pg_noreturn static void
raise_malformed(const SaShape *shape)
{
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
			errmsg("the source sent a malformed row of table %s", sa_shape_table_name(shape)));
}

bool
sa_next_tuple_is_old(const StringInfoData *message)
{
	return message->cursor < message->len && message->data[message->cursor] != 'N';
}

static inline const char *
take_bytes(StringInfo message, uint32 count, const SaShape *shape)
{
	const char *bytes = message->data + message->cursor;

	if (unlikely(count > (uint32) (message->len - message->cursor)))
		raise_malformed(shape);
	message->cursor += (int) count;
	return bytes;
}

/* The text still lies in the message, with no zero after it. */
static inline SaValue
read_value(StringInfo message, const SaShape *shape)
{
	char kind = *take_bytes(message, 1, shape);
	uint32 length;

	if (kind == LOGICALREP_COLUMN_NULL || kind == LOGICALREP_COLUMN_UNCHANGED)
		return (SaValue){.state = kind == LOGICALREP_COLUMN_NULL ? SA_NULL : SA_UNSENT};
	if (kind != LOGICALREP_COLUMN_TEXT)
		raise_malformed(shape);
	memcpy(&length, take_bytes(message, sizeof(length), shape), sizeof(length));
	length = pg_ntoh32(length);
	return (SaValue){take_bytes(message, length, shape), (int) length, SA_PRESENT};
}

SaValue *
sa_read_tuple(StringInfo message, const SaShape *shape)
{
	(void) take_bytes(message, 1, shape);

	int count = (int) pq_getmsgint(message, sizeof(int16));

	if (count != shape->column_count)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the source sent %d columns of table %s, having described %d", count,
					   sa_shape_table_name(shape), shape->column_count));

	const char *start = message->data + message->cursor;
	SaValue *values = palloc(count * sizeof(SaValue));

	for (int i = 0; i < count; i++)
		values[i] = read_value(message, shape);

	/* In a copy, each text's zero can take the place of the next column's kind. */
	Size size = message->data + message->cursor - start;
	char *copy = memcpy(palloc(size + 1), start, size);

	for (int i = 0; i < count; i++)
	{
		if (values[i].state != SA_PRESENT)
			continue;

		char *text = copy + (values[i].text - start);

		text[values[i].length] = '\0';
		values[i].text = text;
	}
	return values;
}
