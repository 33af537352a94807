/*
 * Each side counts its rows and sums their hashes for each bucket, which takes one scan and neither
 * a sort nor an index. Both scan at the same time. Buckets that differ are split and summed again,
 * until they hold hardly any rows that do not.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "port/pg_bitutils.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "compare/buckets.h"

#define FIRST_BITS 10
#define MAX_BITS 62

/* A split aims at the first number of buckets, and never exceeds the second, which bounds memory.
 */
#define USUAL_BUCKETS 4096
#define MAX_BUCKETS (64 * 1024)
#define USUAL_SPLIT_BITS 5
#define MIN_SPLIT_BITS 2

/* Buckets this small cost more to split than to fetch. */
#define FEW_ROWS 3

typedef struct Sum
{
	int64 bucket;
	int64 rows;
	int64 hashes;
} Sum;

typedef struct Sums
{
	int count;
	Sum *items;
} Sums;

static const char *
key_hash(const SaSideSql *sql)
{
	return sql->key_hash ? sql->key_hash : sql->row_hash;
}

static int64
mask_of(int bits)
{
	return (INT64CONST(1) << bits) - 1;
}

char *
sa_from_suspects(const SaPlan *plan, SaSide side, const SaSuspects *suspects)
{
	StringInfo sql = makeStringInfo();

	appendStringInfoString(sql, plan->sql[side].from);
	if (suspects->count == mask_of(suspects->bits) + 1)
		return sql->data;
	appendStringInfo(sql, " AND %s & " INT64_FORMAT " = ANY ('{", key_hash(&plan->sql[side]),
					 mask_of(suspects->bits));
	for (int i = 0; i < suspects->count; i++)
		appendStringInfo(sql, "%s" INT64_FORMAT, i > 0 ? "," : "", suspects->buckets[i]);
	appendStringInfoString(sql, "}'::bigint[])");
	return sql->data;
}

/* OFFSET keeps a hash that serves twice from being computed twice. */
static char *
sums_query(const SaPlan *plan, SaSide side, const SaSuspects *suspects, int bits)
{
	const SaSideSql *sql = &plan->sql[side];

	return psprintf("SELECT %s & " INT64_FORMAT ", count(*), (sum(row_hash) %% " INT64_FORMAT
					")::bigint FROM (SELECT %s AS key_hash, %s AS row_hash %s %s) h GROUP BY 1",
					sql->key_hash ? "key_hash" : "row_hash", mask_of(bits), PG_INT64_MAX,
					sql->key_hash ? sql->key_hash : "0", sql->row_hash,
					sa_from_suspects(plan, side, suspects), sql->key_hash ? "" : "OFFSET 0");
}

static int
compare_buckets(const void *one, const void *other)
{
	int64 left = ((const Sum *) one)->bucket;
	int64 right = ((const Sum *) other)->bucket;

	return (left > right) - (left < right);
}

static Sums
sum_here(const char *query)
{
	SPI_execute(query, true, 0);

	Sums sums = {(int) SPI_processed, palloc(SPI_processed * sizeof(Sum))};

	for (int i = 0; i < sums.count; i++)
	{
		Datum values[3];
		bool nulls[3];

		heap_deform_tuple(SPI_tuptable->vals[i], SPI_tuptable->tupdesc, values, nulls);
		sums.items[i] =
			(Sum){DatumGetInt64(values[0]), DatumGetInt64(values[1]), DatumGetInt64(values[2])};
	}
	SPI_freetuptable(SPI_tuptable);
	qsort(sums.items, sums.count, sizeof(Sum), compare_buckets);
	return sums;
}

static Sums
receive_sums(SaConnection *reader)
{
	while (sa_source_poll(reader, NULL) == SA_ANSWER_PENDING)
		sa_connection_wait(reader);

	List *rows = sa_source_rows(reader, 3);
	Sums sums = {list_length(rows), palloc(list_length(rows) * sizeof(Sum))};

	for (int i = 0; i < sums.count; i++)
	{
		char **row = list_nth(rows, i);

		sums.items[i] = (Sum){pg_strtoint64(row[0]), pg_strtoint64(row[1]), pg_strtoint64(row[2])};
	}
	qsort(sums.items, sums.count, sizeof(Sum), compare_buckets);
	return sums;
}

/* Notes the buckets that differ, and returns how many of the source's rows they hold. */
static int64
keep_differing(const Sums *source, const Sums *here, SaSuspects *suspects)
{
	int64 rows = 0;

	suspects->count = 0;
	for (int s = 0, h = 0; s < source->count || h < here->count;)
	{
		int order = s == source->count ? 1
					: h == here->count ? -1
									   : compare_buckets(&source->items[s], &here->items[h]);
		const Sum *theirs = order <= 0 ? &source->items[s++] : NULL;
		const Sum *ours = order >= 0 ? &here->items[h++] : NULL;

		if (theirs && ours && theirs->rows == ours->rows && theirs->hashes == ours->hashes)
			continue;
		suspects->buckets[suspects->count++] = (theirs ? theirs : ours)->bucket;
		rows += theirs ? theirs->rows : 0;
	}
	return rows;
}

static int64
split(const SaPlan *plan, SaSuspects *suspects, int added_bits)
{
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "sums of buckets", ALLOCSET_DEFAULT_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	int bits = suspects->bits + added_bits;
	SaConnection *reader = plan->cut->reader;

	sa_source_send(reader, sums_query(plan, SA_SOURCE_SIDE, suspects, bits), 0, NULL);

	/* A long statement must have left in full before this side stops looking after it. */
	while (sa_connection_events(reader) & WL_SOCKET_WRITEABLE)
	{
		sa_connection_wait(reader);
		(void) sa_source_poll(reader, NULL);
	}

	Sums here = sum_here(sums_query(plan, SA_LOCAL_SIDE, suspects, bits));

	MemoryContextSwitchTo(memory);

	Sums source = receive_sums(reader);
	int64 rows = keep_differing(&source, &here, suspects);

	for (int i = 0; suspects->bits == 0 && i < source.count; i++)
		suspects->source_rows += source.items[i].rows;
	suspects->bits = bits;
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(memory);
	return rows;
}

/* Returns 0 if the buckets are not worth splitting. */
static int
bits_to_add(const SaSuspects *suspects, int64 rows)
{
	if (suspects->count == 0 || rows <= (int64) FEW_ROWS * suspects->count)
		return 0;

	int usual = pg_leftmost_one_pos32(Max(USUAL_BUCKETS / suspects->count, 1));
	int most = pg_leftmost_one_pos32(MAX_BUCKETS / suspects->count);
	int bits = Min(Min(Max(usual, USUAL_SPLIT_BITS), most), MAX_BITS - suspects->bits);

	return bits >= MIN_SPLIT_BITS ? bits : 0;
}

SaSuspects
sa_find_suspects(const SaPlan *plan)
{
	SaSuspects suspects = {.count = 1, .buckets = palloc(MAX_BUCKETS * sizeof(int64))};
	int64 earlier_rows = PG_INT64_MAX;

	for (int bits = FIRST_BITS, scan = 1; bits > 0; scan++)
	{
		sa_show_step(plan->facts, psprintf("hashing, scan %d", scan));

		int64 rows = split(plan, &suspects, bits);

		/* A split that clears no row has met rows that share a key, or that all differ. */
		bits = rows < earlier_rows ? bits_to_add(&suspects, rows) : 0;
		earlier_rows = rows;
	}
	return suspects;
}
