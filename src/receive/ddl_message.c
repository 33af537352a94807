/*
 * Verifying the capture's messages. sql/api/48_capture_4_triggers.sql writes them.
 */
#include "postgres.h"

#include "common/hmac.h"
#include "common/sha2.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "common/error.h"
#include "receive/ddl_message.h"

#define SIGNATURE_LENGTH (2 * PG_SHA256_DIGEST_LENGTH)
#define MAX_HEADER_LENGTH 40

/* XIDs come round again, but only after far more WAL than this. */
#define MAX_WAL_DISTANCE (INT64CONST(32) * 1024 * 1024 * 1024)

static bool
is_signed(const SaDdlMessage *message, const char *key)
{
	uint8 secret[PG_SHA256_BLOCK_LENGTH];
	uint8 digest[PG_SHA256_DIGEST_LENGTH];
	char signature[SIGNATURE_LENGTH];
	int difference = 0;

	if (message->length <= SIGNATURE_LENGTH || strlen(key) != 2 * sizeof(secret))
		return false;
	hex_decode(key, strlen(key), (char *) secret);

	pg_hmac_ctx *context = pg_hmac_create(PG_SHA256);

	if (pg_hmac_init(context, secret, sizeof(secret)) < 0 ||
		pg_hmac_update(context, (const uint8 *) message->content + SIGNATURE_LENGTH,
					   message->length - SIGNATURE_LENGTH) < 0 ||
		pg_hmac_final(context, digest, sizeof(digest)) < 0)
		elog(ERROR, "could not compute an HMAC: %s", pg_hmac_error(context));
	pg_hmac_free(context);
	hex_encode((const char *) digest, sizeof(digest), signature);
	for (int i = 0; i < SIGNATURE_LENGTH; i++)
		difference |= signature[i] ^ message->content[i];
	return difference == 0;
}

const char *
sa_verify_ddl_message(SaDdlMessage *message, const char *key, TransactionId xid,
					  XLogRecPtr previous_scn)
{
	if (!is_signed(message, key))
		return "The capture did not sign it.";

	const char *rest = message->content + SIGNATURE_LENGTH;
	int rest_length = message->length - SIGNATURE_LENGTH;
	char kind;
	uint32 signed_xid;
	uint32 high;
	uint32 low;
	int header_length;

	if (sscanf(pnstrdup(rest, Min(rest_length, MAX_HEADER_LENGTH)), "%c %u %X/%X %n", &kind,
			   &signed_xid, &high, &low, &header_length) != 4)
		return "It is malformed.";

	XLogRecPtr made_at = (XLogRecPtr) high << 32 | low;

	if (signed_xid != xid || made_at < previous_scn || message->scn > made_at + MAX_WAL_DISTANCE)
		return "It repeats an earlier message.";
	message->kind = (SaDdlMessageKind) kind;
	message->description = rest + header_length;
	message->description_length = rest_length - header_length;
	return NULL;
}

typedef struct Conversion
{
	const char *text;
	int length;
} Conversion;

static SaError *
convert(void *argument)
{
	Conversion *conversion = argument;

	conversion->text = pg_any_to_server(conversion->text, conversion->length, PG_UTF8);
	return NULL;
}

const char *
sa_ddl_description(const char *utf8, int length)
{
	Conversion conversion = {pnstrdup(utf8, length), length};

	if (GetDatabaseEncoding() == PG_UTF8 || sa_guard(convert, &conversion) == NULL)
		return conversion.text;
	return "{\"command_type\": \"DDL\", \"tables\": [],"
		   " \"failure\": \"it has a character that this database's encoding lacks\"}";
}
