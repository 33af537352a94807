/*
 * The layout of a parcel, for pack.c and unpack.c. It is a run of transactions, each a
 * SaPackedTransaction followed by its changes. A change is a SaPackedChange followed by:
 *
 * - its table, if this is that table's first change in the parcel: owner, name, the number of
 *   columns, whether it has an identity, and each column's name and membership of it;
 * - its tag and its origin, if it has them;
 * - its old and its new values, if it has them: each a state and, if present, a text.
 *
 * A text is a length, that many bytes and a zero.
 */
#ifndef SA_PARCEL_FORMAT_H
#define SA_PARCEL_FORMAT_H

#include "change/change.h"

typedef struct SaPackedTransaction
{
	int64 id;
	XLogRecPtr commit_scn;
	TimestampTz commit_time;
	XLogRecPtr end_scn;
	int end_offset;
} SaPackedTransaction;

typedef struct SaPackedChange
{
	XLogRecPtr scn;
	uint64 shape_serial;
	uint8 command;
	bool has_table;
	bool has_tag;
	bool has_origin;
	bool has_old_values;
	bool has_new_values;
} SaPackedChange;

#endif
