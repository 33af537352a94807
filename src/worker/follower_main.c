/*
 * A follower's process.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "tcop/tcopprot.h"

#include "apply/environment.h"
#include "launcher/helpers.h"
#include "parallel/follower.h"
#include "worker/fetch.h"

PGDLLEXPORT void sa_follower_main(Datum main_arg);

void
sa_follower_main(Datum main_arg)
{
	NameData apply_name;
	Oid database;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();

	const SaFollowerOrders *orders = sa_helper_attach(main_arg, &database, &apply_name);

	sa_enter_database(database, NameStr(apply_name));
	sa_follow(sa_applier_create(NameStr(apply_name), false, sa_fetch_from_source), orders);
}
