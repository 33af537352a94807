/*
 * Source transactions as the bytes of a parcel, which describes its own tables and has no pointers.
 * Only processes of one server exchange parcels, so numbers are in the machine's own form.
 */
#ifndef SA_PACKING_H
#define SA_PACKING_H

#include "change/feed.h"
#include "parallel/ring.h"

typedef struct SaPacker SaPacker;

/* In the current memory context. */
extern SaPacker *sa_packer_create(void);

/* Starts filling a parcel. */
extern void sa_packer_begin(SaPacker *packer, SaParcel *parcel, uint64 number);

typedef enum SaPackResult
{
	SA_PACKED,
	SA_DOES_NOT_FIT,
	SA_NOT_FOR_FOLLOWERS /* it holds more than changes of single rows */
} SaPackResult;

/*
 * Adds a transaction, and makes the parcel wait for those that have touched its rows. On success
 * the caller must call sa_packer_end_transaction; otherwise, post the parcel as it is, if at all.
 */
extern SaPackResult sa_pack_transaction(SaPacker *packer, SaChangeSource *source);
extern void sa_packer_end_transaction(SaPacker *packer, XLogRecPtr end_scn);

typedef struct SaUnpacker SaUnpacker;

/* In the current memory context. The feed goes back to no transaction: a rollback ends the parcel.
 */
extern SaUnpacker *sa_unpacker_create(void);
extern SaFeed *sa_unpacker_feed(SaUnpacker *unpacker);

/* Outside a local transaction. */
extern void sa_unpacker_open(SaUnpacker *unpacker, const SaParcel *parcel);

/* The transaction in hand, or NULL at the parcel's end. */
extern SaChangeSource *sa_unpacker_transaction(SaUnpacker *unpacker);

#endif
