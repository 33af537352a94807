/*
 * The shared memory of one attempt at a cut.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/wait_event.h"

#include "common/compat.h"
#include "compare/channel.h"

#define CHANNEL_MAGIC 0x53414355
#define WAIT_STEP_MS 20

static void
wake_both(SaSharedChannel *shared)
{
	if (shared->session != MyLatch)
		SetLatch(shared->session);
	if (shared->worker != NULL && shared->worker != MyLatch)
		SetLatch(shared->worker);
}

static void
mark_as_over(dsm_segment *segment, Datum argument)
{
	SaSharedChannel *shared = dsm_segment_address(segment);

	(void) pg_atomic_exchange_u32(&shared->is_over, 1);
	wake_both(shared);
}

SaChannel
sa_channel_create(void)
{
	dsm_segment *segment = dsm_create(sizeof(SaSharedChannel), 0);
	SaSharedChannel *shared = dsm_segment_address(segment);

	memset(shared, 0, sizeof(SaSharedChannel));
	shared->magic = CHANNEL_MAGIC;
	shared->session = MyLatch;
	pg_atomic_init_u32(&shared->stage, SA_STAGE_ASKED);
	pg_atomic_init_u32(&shared->is_over, 0);
	on_dsm_detach(segment, mark_as_over, 0);
	return (SaChannel){segment, shared};
}

bool
sa_channel_join(dsm_handle handle, SaChannel *channel)
{
	dsm_segment *segment = dsm_attach(handle);

	if (segment == NULL)
		return false;

	SaChannel found = {segment, dsm_segment_address(segment)};

	/* The handle of a session that has left may stand for something else by now. */
	if (dsm_segment_map_length(segment) < sizeof(SaSharedChannel) ||
		found.shared->magic != CHANNEL_MAGIC || sa_channel_is_over(&found))
	{
		dsm_detach(segment);
		return false;
	}
	dsm_pin_mapping(segment);
	found.shared->worker = MyLatch;
	on_dsm_detach(segment, mark_as_over, 0);
	*channel = found;
	return true;
}

void
sa_channel_leave(SaChannel *channel)
{
	if (channel->segment != NULL)
		dsm_detach(channel->segment);
	*channel = (SaChannel){0};
}

bool
sa_channel_is_over(const SaChannel *channel)
{
	pg_memory_barrier();
	return pg_atomic_read_u32(&channel->shared->is_over) != 0;
}

SaStage
sa_channel_stage(const SaChannel *channel)
{
	pg_read_barrier();

	SaStage stage = pg_atomic_read_u32(&channel->shared->stage);

	pg_read_barrier();
	return stage;
}

void
sa_channel_enter_stage(const SaChannel *channel, SaStage stage)
{
	(void) pg_atomic_exchange_u32(&channel->shared->stage, stage);
	wake_both(channel->shared);
}

void
sa_channel_wait(void)
{
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, WAIT_STEP_MS,
					 sa_named_wait_event("StreamsApplyCompare"));
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}
