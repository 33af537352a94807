/*
 * A session's side of a cut: two snapshots, one here and one at the source, that see the same
 * source transactions. channel.h explains how they are found.
 */
#ifndef SA_CUT_H
#define SA_CUT_H

#include "compare/channel.h"
#include "receive/connection.h"

typedef struct SaCut
{
	const char *apply_name;
	SaConnection *reader;	 /* is left in a transaction with the source's snapshot */
	SaConnection *bystander; /* stays outside any transaction */
	bool is_for_repair;		 /* the stream stays held at the cut, until the channel is left */
	int settling_ms;		 /* how long applied commits get to become visible at the source */

	/* Set by sa_cut_take. */
	SaChannel channel;
	XLogRecPtr horizon;
	const char *time_zone; /* under which the apply reads values */
	const char *date_style;
} SaCut;

/*
 * Pushes the local snapshot, or returns false if this attempt has met no cut. For a stopped apply
 * both snapshots show the present. The caller's rollback frees everything.
 */
extern bool sa_cut_take(SaCut *cut);

/* Waits until the worker has moved on from `stage`. Returns false if it has left instead. */
extern bool sa_cut_await_worker(const SaCut *cut, SaStage stage);

#endif
