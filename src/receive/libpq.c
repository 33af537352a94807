/*
 * Asking libpq itself, which libpqwalreceiver has loaded.
 *
 * A source that decodes a change made while one of the publications did not exist raises an error
 * before PostgreSQL 18. From 18 on it warns, leaves the change out, and goes on. The warning
 * arrives ahead of any later position, so turning it into the error loses nothing.
 */
#include "postgres.h"

#include "fmgr.h"

#include "common/compat.h"
#include "receive/libpq.h"

/* The types of libpq's functions, with its own pointers opaque. */
typedef void (*NoticeReceiver)(void *argument, const void *notice);
typedef NoticeReceiver (*SetNoticeReceiver)(void *connection, NoticeReceiver receiver,
											void *argument);
typedef int (*Socket)(const void *connection);
typedef const char *(*ResultErrorField)(const void *notice, int field);

static ResultErrorField field_of;
static NoticeReceiver default_receiver;
static char warning[256]; /* empty until one has come */

/* libpq calls this, so it must not raise. The function's name is the same in every language. */
static void
receive_notice(void *argument, const void *notice)
{
	const char *function = field_of(notice, PG_DIAG_SOURCE_FUNCTION);

	if (function != NULL && strcmp(function, "LoadPublications") == 0)
		strlcpy(warning, field_of(notice, PG_DIAG_MESSAGE_PRIMARY), sizeof(warning));
	else
		default_receiver(argument, notice);
}

void *
sa_libpq_function(const char *name)
{
	return load_external_function("libpqwalreceiver", name, true, NULL);
}

pgsocket
sa_connection_socket(WalReceiverConn *connection)
{
	Socket socket_of = sa_libpq_function("PQsocket");

	return socket_of(sa_walrcv_libpq_connection(connection));
}

void
sa_notices_watch(WalReceiverConn *connection)
{
	SetNoticeReceiver set_receiver = sa_libpq_function("PQsetNoticeReceiver");

	warning[0] = '\0';
	field_of = sa_libpq_function("PQresultErrorField");
	default_receiver = set_receiver(sa_walrcv_libpq_connection(connection), receive_notice, NULL);
}

void
sa_notices_check(void)
{
	if (warning[0] != '\0')
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("at the source: %s", warning),
				errdetail("Changes were made while the publication did not exist, and going on "
						  "would skip them."),
				errhint("Name publications that existed then, with alter_apply. Or drop the slot "
						"at the source and call reposition_apply, which gives those changes up."));
}
