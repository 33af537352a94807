/*
 * The apply worker's part in copies. The stream never stops for one.
 *
 * 1. A request is stored in table_copy. From then on the table's changes are left out (detour.h).
 * 2. The worker schedules the table (schedule.h), and from then on parks its changes (parked.h).
 * 3. A copy worker takes a snapshot, waits until the stream has passed it, and claims the table
 *    (copier.h). It commits the rows, and deletes the parked changes that they hold (table.h).
 * 4. The worker applies the other parked changes (replay.h). When none is left, the table streams.
 *
 * Each step is one commit, so after a crash the work goes on from the last.
 */
#ifndef SA_COPIES_H
#define SA_COPIES_H

#include "apply/applier.h"
#include "receive/connection.h"

typedef struct SaCopies SaCopies;

/* Before the stream starts, over its connection: lists the tables if this is the first start. */
extern void sa_prepare_copies(SaApplier *applier, SaConnection *connection);

/* Once the applier has its feed. The result lasts as long as the applier, and copy workers longer.
 */
extern SaCopies *sa_copies_create(SaApplier *applier);

/* The changes of the feed's transaction in hand that are to be applied now. */
extern SaChangeSource *sa_copies_filter(SaCopies *copies, SaChangeSource *received);

/* Whether that filter has taken a change out. Then only the applier's feed may finish the
 * transaction. */
extern bool sa_copies_have_taken_changes(const SaCopies *copies);

/*
 * In the group that is to apply a transaction with DDL, after which older parked changes might not
 * fit their table. Returns false if a copied table has some: the group must then end without the
 * transaction, so that sa_copies_advance can apply them.
 */
extern bool sa_copies_make_way_for_ddl(SaCopies *copies);

/* Between groups, after the settings have been read anew. */
extern void sa_copies_adopt_settings(SaCopies *copies);

/* Between groups: does what is due. Returns in how many milliseconds to call again at the latest.
 */
extern long sa_copies_advance(SaCopies *copies);

/* Whether a copy is waiting, running or yet to join the stream. */
extern bool sa_copies_are_pending(const SaCopies *copies);

/* While followers are at work: goes on with a question to the source, but acts on no answer. */
extern void sa_copies_poll_listing(SaCopies *copies);

/* Whether sa_copies_advance has anything to do beyond that. */
extern bool sa_copies_need_attention(const SaCopies *copies);

/* Whether the published tables have been listed since this ticket was drawn, or could not be. */
extern bool sa_copies_are_listed_for(const SaCopies *copies, uint64 ticket);

#endif
