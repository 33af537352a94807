/*
 * What a comparing session and an apply's worker share while they look for one cut.
 *
 * A cut is a place in the stream before which lie exactly the transactions that one snapshot of the
 * source sees. A position in the WAL will not do, since a commit is in the WAL before it is
 * visible. So the two go by transaction IDs, and take turns through the stages below. Either may
 * leave at any time, and does so by itself in an abort. The stream then goes on, and the session
 * tries again.
 */
#ifndef SA_CHANNEL_H
#define SA_CHANNEL_H

#include "port/atomics.h"
#include "storage/dsm.h"
#include "storage/latch.h"
#include "storage/sharedfileset.h"

#include "change/change.h"
#include "common/error.h"

#define SA_MAX_RUNNING_IDS 16384

typedef enum SaStage
{
	SA_STAGE_ASKED,		/* the session wants the stream held */
	SA_STAGE_HELD,		/* the worker has committed, and waits for a snapshot */
	SA_STAGE_ADVANCING, /* it has one, and applies what that sees */
	SA_STAGE_AT_CUT,	/* it has committed all of that and nothing else, and waits */
	SA_STAGE_REPAIRING, /* the session has left repairs in the files */
	SA_STAGE_REPAIRED,
	SA_STAGE_REPAIR_FAILED
} SaStage;

typedef struct SaSourceSnapshot
{
	XLogRecPtr horizon;	 /* it sees no commit from here on */
	XLogRecPtr replayed; /* of a standby, which sees every commit below this; else invalid */
	TransactionId xmin;
	TransactionId xmax;
	int running_count;
	TransactionId running[SA_MAX_RUNNING_IDS]; /* sorted as numbers */
} SaSourceSnapshot;

typedef struct SaRepairCounts
{
	int64 written[SA_COMMAND_COUNT];
	int64 withheld; /* since a queued entry touches the row */
	int64 lost;		/* to a later stamp or a conflict handler */
} SaRepairCounts;

/* Each field is written before the stage in which the other side reads it. */
typedef struct SaSharedChannel
{
	uint32 magic;
	pg_atomic_uint32 stage;
	pg_atomic_uint32 is_over;
	Latch *session;
	Latch *worker;

	bool is_for_repair; /* the worker waits at the cut for as long as it takes */
	bool may_split_updates;
	TimestampTz remembered_since; /* the worker knows the ID of all that it has applied since */
	char time_zone[256];		  /* under which the worker reads values */
	char date_style[64];
	SaSourceSnapshot snapshot;

	SharedFileSet files;
	SaRepairCounts counts;
	int sqlstate;
	char message[1024];
	char detail[1024];
} SaSharedChannel;

typedef struct SaChannel
{
	dsm_segment *segment;
	SaSharedChannel *shared;
} SaChannel;

/* For the session. It belongs to the current resource owner. */
extern SaChannel sa_channel_create(void);

/* For the worker, outside a transaction. Returns false if the session has left. */
extern bool sa_channel_join(dsm_handle handle, SaChannel *channel);

extern void sa_channel_leave(SaChannel *channel);
extern bool sa_channel_is_over(const SaChannel *channel);
extern SaStage sa_channel_stage(const SaChannel *channel);
extern void sa_channel_enter_stage(const SaChannel *channel, SaStage stage);

/* Waits until the other side acts, or for a short while. */
extern void sa_channel_wait(void);

#endif
