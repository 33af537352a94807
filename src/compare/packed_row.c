/*
 * Each value is a byte for its state, its text if it has one, and a zero byte.
 */
#include "postgres.h"

#include "libpq/pqformat.h"

#include "common/compat.h"
#include "compare/packed_row.h"

#define STATE_BASE '0'

SaValue
sa_value_of(const char *text)
{
	return text ? (SaValue){text, (int) strlen(text), SA_PRESENT} : (SaValue){.state = SA_NULL};
}

bytea *
sa_pack_row(const SaValue *values, int count)
{
	Size size = VARHDRSZ;

	for (int i = 0; i < count; i++)
		size += 2 + (Size) values[i].length;

	bytea *packed = palloc(size);
	char *next = VARDATA(packed);

	SET_VARSIZE(packed, size);
	for (int i = 0; i < count; i++)
	{
		*next++ = (char) (STATE_BASE + values[i].state);
		if (values[i].length > 0)
			memcpy(next, values[i].text, values[i].length);
		next += values[i].length;
		*next++ = '\0';
	}
	return packed;
}

SaValue *
sa_unpack_row(const bytea *packed, int *count)
{
	const char *start = VARDATA_ANY(packed);
	const char *end = start + VARSIZE_ANY_EXHDR(packed);
	int found = 0;

	for (const char *next = start; next < end; next += strlen(next) + 1)
		found++;

	SaValue *values = palloc(found * sizeof(SaValue));

	for (int i = 0; i < found; i++)
	{
		SaValueState state = start[0] - STATE_BASE;

		values[i] = state == SA_PRESENT ? sa_value_of(start + 1) : (SaValue){.state = state};
		start += 2 + values[i].length;
	}
	if (count != NULL)
		*count = found;
	return values;
}

int
sa_compare_packed_rows(const bytea *one, const bytea *other)
{
	int one_length = VARSIZE_ANY_EXHDR(one);
	int other_length = VARSIZE_ANY_EXHDR(other);
	int order = memcmp(VARDATA_ANY(one), VARDATA_ANY(other), Min(one_length, other_length));

	return order != 0 ? order : one_length - other_length;
}

void
sa_write_packed_row(BufFile *file, const SaValue *values, int count)
{
	bytea *packed = sa_pack_row(values, count);

	BufFileWrite(file, packed, VARSIZE(packed));
	pfree(packed);
}

SaValue *
sa_read_packed_row(BufFile *file, int *count)
{
	bytea *packed = palloc(sizeof(bytea) + VARHDRSZ);

	if (BufFileRead(file, packed, VARHDRSZ) == 0)
		return NULL;
	packed = repalloc(packed, VARSIZE(packed));
	if (BufFileRead(file, VARDATA(packed), VARSIZE(packed) - VARHDRSZ) !=
		VARSIZE(packed) - VARHDRSZ)
		ereport(ERROR, errcode(ERRCODE_IO_ERROR), errmsg("a temporary file of rows ends early"));
	return sa_unpack_row(packed, count);
}
