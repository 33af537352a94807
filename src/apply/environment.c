/*
 * Putting settings in force in an apply's process. They are set for the session, not for a nest
 * level, so that the server's undoing of a handler's SETs stays cheap.
 */
#include "postgres.h"

#include "access/commit_ts.h"
#include "access/xlog.h"
#include "mb/pg_wchar.h"
#include "postmaster/bgworker.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "common/compat.h"
#include "dispatch/retry_origin.h"
#include "apply/environment.h"

void
sa_enter_database(Oid database, const char *apply_name)
{
	static const char *const options[][2] = {
		{"default_transaction_read_only", "off"},
		{"default_transaction_isolation", "read committed"},
		{"statement_timeout", "0"},
		{"transaction_timeout", "0"},
		{"idle_in_transaction_session_timeout", "0"},
		{"idle_session_timeout", "0"},
		{"exit_on_error", "off"},
		{"synchronous_commit", "local"},
	};

	BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, 0);
	for (size_t i = 0; i < lengthof(options); i++)
	{
		if (GetConfigOption(options[i][0], true, false) != NULL)
			SetConfigOption(options[i][0], options[i][1], PGC_SUSET, PGC_S_SESSION);
	}
	/* The source has converted already, and the server's decoders would convert names again. */
	SetConfigOption("client_encoding", GetDatabaseEncodingName(), PGC_USERSET, PGC_S_SESSION);
	SetConfigOption("application_name", psprintf("streams_apply %s", apply_name), PGC_USERSET,
					PGC_S_SESSION);
}

void
sa_adopt_settings(SaApplier *applier)
{
	sa_begin_local();

	SaSettings *settings = sa_settings_load(applier->apply_name, applier->memory);

	if (!SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(settings->apply_user)))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("the apply_user of apply \"%s\" has been dropped", applier->apply_name),
				errhint("Name another with alter_apply."));
	sa_set_apply_environment(settings, GUC_ACTION_SET);
	SetConfigOption("synchronous_commit", settings->synchronous_commit, PGC_SUSET, PGC_S_SESSION);
	sa_commit_local();

	if (applier->settings)
		MemoryContextDelete(applier->settings->memory);
	applier->settings = settings;
	applier->scope.settings = settings;
	applier->scope.acting_role = settings->apply_user;
}

void
sa_adopt_origin(const SaApplier *applier)
{
	/* Origins in use are few, and without these nothing could read the label. */
	if (replorigin_session_origin != InvalidRepOriginId ||
		!(XLogLogicalInfoActive() || track_commit_timestamp))
		return;
	sa_begin_local();

	RepOriginId origin = sa_ensure_origin(applier->settings->origin_name);

	/* A reader only learns an origin's name if it existed before the transaction's first change. */
	sa_ensure_retry_origin();
	sa_commit_local();
	sa_origin_session_setup(origin);
	replorigin_session_origin = origin;
}
