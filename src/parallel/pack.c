/*
 * Filling parcels, and finding the parcels that share a row.
 *
 * Rows are known here by the text of the source's replica identity, so the leader opens no table
 * and parses no value. Whatever that misses, footprint.h catches.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/memutils.h"

#include "common/compat.h"
#include "parallel/packing.h"
#include "parallel/parcel_format.h"

/* Rows that share a bucket only make a parcel wait that need not. */
#define ROW_BUCKETS (256 * 1024)

struct SaPacker
{
	MemoryContext change_memory;
	uint64 *last_parcel; /* for each bucket of rows */
	SaParcel *parcel;
	uint64 number;
	uint64 parcel_serial; /* unlike the number, never used twice in this process */
	int offset;			  /* it runs past the parcel's size if the transaction does not fit */
	SaPackedTransaction transaction;
};

SaPacker *
sa_packer_create(void)
{
	SaPacker *packer = palloc0(sizeof(SaPacker));

	packer->change_memory =
		AllocSetContextCreate(CurrentMemoryContext, "packed change", ALLOCSET_DEFAULT_SIZES);
	packer->last_parcel = palloc0(ROW_BUCKETS * sizeof(uint64));
	return packer;
}

void
sa_packer_begin(SaPacker *packer, SaParcel *parcel, uint64 number)
{
	static uint64 last_serial;

	packer->parcel_serial = ++last_serial;
	packer->parcel = parcel;
	packer->number = number;
	parcel->prerequisite = 0;
	parcel->length = 0;
}

static void
put(SaPacker *packer, const void *bytes, int length)
{
	if (length > SA_PARCEL_BYTES - packer->offset)
	{
		packer->offset = SA_PARCEL_BYTES + 1;
		return;
	}
	memcpy(packer->parcel->data + packer->offset, bytes, length);
	packer->offset += length;
}

static void
put_text(SaPacker *packer, const char *text, int length)
{
	put(packer, &length, sizeof(length));
	put(packer, text, length);
	put(packer, "", 1);
}

static void
put_name(SaPacker *packer, const char *name)
{
	put_text(packer, name, (int) strlen(name));
}

static void
put_table(SaPacker *packer, const SaShape *shape)
{
	put_name(packer, shape->owner);
	put_name(packer, shape->name);
	put(packer, &shape->column_count, sizeof(int));
	put(packer, &shape->has_identity, sizeof(bool));
	for (int i = 0; i < shape->column_count; i++)
	{
		put_name(packer, shape->columns[i]);
		put(packer, &shape->in_identity[i], sizeof(bool));
	}
}

static void
put_values(SaPacker *packer, const SaShape *shape, const SaValue *values)
{
	for (int i = 0; i < shape->column_count; i++)
	{
		uint8 state = values[i].state;

		put(packer, &state, sizeof(state));
		if (state == SA_PRESENT)
			put_text(packer, values[i].text, values[i].length);
	}
}

static void
put_change(SaPacker *packer, const SaChange *change)
{
	SaShape *shape = change->shape;
	SaPackedChange packed = {change->scn,
							 shape->serial,
							 change->command,
							 shape->packed_in != packer->parcel_serial,
							 change->tag != NULL,
							 change->origin != NULL,
							 change->old_values != NULL,
							 change->new_values != NULL};

	put(packer, &packed, sizeof(packed));
	if (packed.has_table)
		put_table(packer, shape);
	shape->packed_in = packer->parcel_serial;
	if (change->tag)
		put_text(packer, VARDATA_ANY(change->tag), VARSIZE_ANY_EXHDR(change->tag));
	if (change->origin)
		put_name(packer, change->origin);
	if (change->old_values)
		put_values(packer, shape, change->old_values);
	if (change->new_values)
		put_values(packer, shape, change->new_values);
}

/* A part of the key that `values` lacks has not changed, and is taken from `old_values`. */
static void
note_row(SaPacker *packer, const SaShape *shape, const SaValue *values, const SaValue *old_values)
{
	uint32 hash = hash_bytes((const unsigned char *) shape->name, (int) strlen(shape->name));

	for (int i = 0; i < shape->column_count; i++)
	{
		const SaValue *value =
			SA_IS_KNOWN(values[i].state) || !old_values ? &values[i] : &old_values[i];

		if (shape->in_identity[i] && value->state == SA_PRESENT)
			hash =
				hash_combine(hash, hash_bytes((const unsigned char *) value->text, value->length));
	}

	uint64 *last_parcel = &packer->last_parcel[hash % ROW_BUCKETS];

	if (*last_parcel < packer->number)
		packer->parcel->prerequisite = Max(packer->parcel->prerequisite, *last_parcel);
	*last_parcel = packer->number;
}

static SaPackResult
pack_change(SaPacker *packer, const SaChange *change)
{
	const SaShape *shape = change->shape;

	if (change->command != SA_INSERT && change->command != SA_UPDATE &&
		change->command != SA_DELETE)
		return SA_NOT_FOR_FOLLOWERS;
	put_change(packer, change);
	if (shape->has_identity && change->old_values)
		note_row(packer, shape, change->old_values, NULL);
	if (shape->has_identity && change->new_values)
		note_row(packer, shape, change->new_values, change->old_values);
	return packer->offset <= SA_PARCEL_BYTES ? SA_PACKED : SA_DOES_NOT_FIT;
}

SaPackResult
sa_pack_transaction(SaPacker *packer, SaChangeSource *source)
{
	const SaTransaction *transaction = &source->transaction;
	MemoryContext outer = MemoryContextSwitchTo(packer->change_memory);
	SaPackResult result = SA_PACKED;
	SaChange change;

	packer->transaction =
		(SaPackedTransaction){transaction->id, transaction->commit_scn, transaction->commit_time};
	packer->offset = packer->parcel->length + (int) sizeof(SaPackedTransaction);
	if (packer->offset > SA_PARCEL_BYTES)
		result = SA_DOES_NOT_FIT;
	source->rewind(source, SA_TO_START);
	while (result == SA_PACKED && source->next(source, &change))
	{
		result = pack_change(packer, &change);
		MemoryContextReset(packer->change_memory);
	}
	MemoryContextSwitchTo(outer);
	return result;
}

void
sa_packer_end_transaction(SaPacker *packer, XLogRecPtr end_scn)
{
	SaParcel *parcel = packer->parcel;

	packer->transaction.end_scn = end_scn;
	packer->transaction.end_offset = packer->offset;
	memcpy(parcel->data + parcel->length, &packer->transaction, sizeof(SaPackedTransaction));
	parcel->length = packer->offset;
}
