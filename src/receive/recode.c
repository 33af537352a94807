/*
 * Converting the names and values in pgoutput's messages, protocol version 1.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "fmgr.h"
#include "libpq/pqformat.h"
#include "mb/pg_wchar.h"
#include "port/pg_bswap.h"
#include "replication/logicalproto.h"
#include "utils/memutils.h"

#include "receive/connection_private.h"
#include "receive/recode.h"

/* A conversion wants room for four times its input, so a long text goes piece by piece. */
#define PIECE_BYTES (64 * 1024)
#define MAX_KEPT_BYTES (1024 * 1024)

struct SaRecoder
{
	int encoding;
	FmgrInfo conversion; /* none from SQL_ASCII, whose bytes are only verified */
	StringInfoData output;
};

SaRecoder *
sa_recoder_create(const SaConnection *connection)
{
	const char *name = PQparameterStatus(connection->libpq, "server_encoding");
	int encoding = name ? pg_char_to_encoding(name) : -1;

	if (encoding < 0 || encoding == GetDatabaseEncoding() || GetDatabaseEncoding() == PG_SQL_ASCII)
		return NULL;

	Oid conversion = FindDefaultConversionProc(encoding, GetDatabaseEncoding());

	/* The source knows a conversion that this server lacks, so leave it to the source. */
	if (!OidIsValid(conversion) && encoding != PG_SQL_ASCII)
		return NULL;

	SaRecoder *recoder = palloc0(sizeof(SaRecoder));

	recoder->encoding = encoding;
	if (OidIsValid(conversion))
		fmgr_info(conversion, &recoder->conversion);
	initStringInfo(&recoder->output);
	return recoder;
}

char *
sa_recode_for_source(const SaRecoder *recoder, const char *text)
{
	return pg_server_to_any(text, (int) strlen(text), recoder->encoding);
}

void
sa_recoder_take_over(const SaRecoder *recoder, SaConnection *connection)
{
	sa_source_command(
		connection, psprintf("SET client_encoding = '%s'", pg_encoding_to_char(recoder->encoding)));
}

/* The fault lies in the stream, not in a change, so no handler or queue may get to see it. */
pg_noreturn static void
raise_untranslatable(const SaRecoder *recoder, const char *text, int length)
{
	StringInfo bytes = makeStringInfo();

	for (int i = 0; i < Min(pg_encoding_mblen(recoder->encoding, text), length); i++)
		appendStringInfo(bytes, " 0x%02x", (unsigned char) text[i]);
	ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
			errmsg("the source's character with byte sequence%s in encoding \"%s\" has no "
				   "equivalent in encoding \"%s\"",
				   bytes->data, pg_encoding_to_char(recoder->encoding), GetDatabaseEncodingName()));
}

/* Appends as much as can be converted, and returns how many bytes of the input that was. */
static int
append_piece(SaRecoder *recoder, const char *text, int length)
{
	StringInfo output = &recoder->output;

	if (recoder->encoding == PG_SQL_ASCII)
	{
		length = pg_encoding_verifymbstr(GetDatabaseEncoding(), text, length);
		appendBinaryStringInfo(output, text, length);
		return length;
	}
	enlargeStringInfo(output, length * MAX_CONVERSION_GROWTH);

	char *end = output->data + output->len;
	Datum taken = FunctionCall6(&recoder->conversion, Int32GetDatum(recoder->encoding),
								Int32GetDatum(GetDatabaseEncoding()), CStringGetDatum(text),
								CStringGetDatum(end), Int32GetDatum(length), BoolGetDatum(true));

	output->len += (int) strlen(end);
	return DatumGetInt32(taken);
}

static void
append_text(SaRecoder *recoder, const char *text, int length)
{
	while (length > 0)
	{
		int taken = append_piece(recoder, text, Min(length, PIECE_BYTES));

		if (taken == 0)
			raise_untranslatable(recoder, text, length);
		text += taken;
		length -= taken;
	}
}

static void
copy_bytes(SaRecoder *recoder, StringInfo input, int count)
{
	appendBinaryStringInfo(&recoder->output, pq_getmsgbytes(input, count), count);
}

static int
copy_count(SaRecoder *recoder, StringInfo input)
{
	uint16 count = pq_getmsgint(input, sizeof(uint16));

	pq_sendint16(&recoder->output, count);
	return count;
}

static void
recode_name(SaRecoder *recoder, StringInfo input)
{
	const char *name = pq_getmsgrawstring(input);

	append_text(recoder, name, (int) strlen(name));
	appendStringInfoChar(&recoder->output, '\0');
}

static void
recode_value(SaRecoder *recoder, StringInfo input)
{
	StringInfo output = &recoder->output;
	int length = (int) pq_getmsgint(input, sizeof(uint32));

	pq_sendint32(output, 0);

	int start = output->len;

	append_text(recoder, pq_getmsgbytes(input, length), length);

	uint32 new_length = pg_hton32(output->len - start);

	memcpy(output->data + start - sizeof(uint32), &new_length, sizeof(uint32));
}

/* A row begins with a letter that says whether it is old or new. */
static void
recode_row(SaRecoder *recoder, StringInfo input)
{
	copy_bytes(recoder, input, 1);
	for (int columns = copy_count(recoder, input); columns > 0; columns--)
	{
		char kind = (char) pq_getmsgbyte(input);

		appendStringInfoChar(&recoder->output, kind);
		if (kind == LOGICALREP_COLUMN_TEXT)
			recode_value(recoder, input);
	}
}

static void
recode_qualified_name(SaRecoder *recoder, StringInfo input)
{
	copy_bytes(recoder, input, sizeof(Oid));
	recode_name(recoder, input);
	recode_name(recoder, input);
}

/* A column has flags before its name, and a type and a type modifier after it. */
static void
recode_relation(SaRecoder *recoder, StringInfo input)
{
	recode_qualified_name(recoder, input);
	copy_bytes(recoder, input, 1);
	for (int columns = copy_count(recoder, input); columns > 0; columns--)
	{
		copy_bytes(recoder, input, 1);
		recode_name(recoder, input);
		copy_bytes(recoder, input, sizeof(Oid) + sizeof(int32));
	}
}

static void
reset_output(SaRecoder *recoder)
{
	StringInfo output = &recoder->output;

	if (output->maxlen > MAX_KEPT_BYTES)
	{
		output->data = repalloc(output->data, MAX_KEPT_BYTES);
		output->maxlen = MAX_KEPT_BYTES;
	}
	resetStringInfo(output);
}

void
sa_recode_message(SaRecoder *recoder, StringInfo message)
{
	reset_output(recoder);
	copy_bytes(recoder, message, 1);
	switch (recoder->output.data[0])
	{
		case LOGICAL_REP_MSG_RELATION:
			recode_relation(recoder, message);
			break;
		case LOGICAL_REP_MSG_TYPE:
			recode_qualified_name(recoder, message);
			break;
		case LOGICAL_REP_MSG_ORIGIN:
			copy_bytes(recoder, message, sizeof(XLogRecPtr));
			recode_name(recoder, message);
			break;
		case LOGICAL_REP_MSG_INSERT:
		case LOGICAL_REP_MSG_UPDATE:
		case LOGICAL_REP_MSG_DELETE:
			copy_bytes(recoder, message, sizeof(Oid));
			while (message->cursor < message->len)
				recode_row(recoder, message);
			break;
		default:
			message->cursor--;
			return;
	}
	*message = recoder->output;
}
