/*
 * Private SQL functions that compare or repair one table; see sql/api/78_compare.sql. The
 * administration call is connected to the source.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"

#include "api/admin_call.h"
#include "api/arguments.h"
#include "catalog/access.h"
#include "change/lcr.h"
#include "compare/converge.h"

/* What compare and compare_rows ask of one table. */
typedef struct Listing
{
	ReturnSetInfo *result; /* NULL if the differences are only counted */
	int64 room;
	int64 source_rows;
	int64 counts[SA_DELETE + 1];
} Listing;

typedef struct Repair
{
	SaRepairLimits limits;
	SaConvergence result;
} Repair;

typedef void (*TableWork)(SaTableComparison *comparison, void *argument);

PG_FUNCTION_INFO_V1(sa_sql_await_cut);
PG_FUNCTION_INFO_V1(sa_sql_count_differences);
PG_FUNCTION_INFO_V1(sa_sql_list_differences);
PG_FUNCTION_INFO_V1(sa_sql_repair_differences);

static Datum
field(HeapTupleHeader record, const char *name)
{
	bool is_null;
	Datum value = GetAttributeByName(record, name, &is_null);

	if (is_null)
		elog(ERROR, "field %s of a compared table is NULL", name);
	return value;
}

static List *
list_field(HeapTupleHeader record, const char *name)
{
	return sa_parse_text_array(OidOutputFunctionCall(F_ARRAY_OUT, field(record, name)));
}

static SaTableFacts *
facts_of(HeapTupleHeader record)
{
	SaTableFacts *facts = palloc(sizeof(SaTableFacts));

	*facts = (SaTableFacts){
		.apply_name = TextDatumGetCString(field(record, "apply_name")),
		.publications = list_field(record, "publications"),
		.owner = linitial(list_field(record, "source")),
		.name = lsecond(list_field(record, "source")),
		.source_columns = list_field(record, "source_columns"),
		.source_types = list_field(record, "source_types"),
		.identity_columns = list_field(record, "identity_columns"),
		.key_columns = list_field(record, "key_columns"),
		.is_shared = DatumGetBool(field(record, "is_shared")),
		.takes_any_state = DatumGetBool(field(record, "takes_any_state")),
		.place = TextDatumGetCString(field(record, "place")),
	};
	return facts;
}

static SaConnection *
reader_for(const char *apply_name)
{
	SaConnection **reader = sa_admin_second_connection();
	MemoryContext outer = MemoryContextSwitchTo(TopTransactionContext);

	if (!sa_connection_is_open(*reader))
		*reader = sa_connect_reader(apply_name);
	MemoryContextSwitchTo(outer);
	return *reader;
}

/* An error may leave the reader in the midst of a scan, and the call may go on to another table. */
static void
work_on_table(const SaTableFacts *facts, TableWork work, void *argument)
{
	MemoryContext outer = MemoryContextSwitchTo(
		AllocSetContextCreate(CurTransactionContext, "comparison", ALLOCSET_DEFAULT_SIZES));
	SaTableComparison comparison = sa_comparison_begin(facts, reader_for(facts->apply_name),
													   sa_admin_source_link()->connection);

	PG_TRY();
	{
		work(&comparison, argument);
	}
	PG_CATCH();
	{
		sa_disconnect(*sa_admin_second_connection());
		PG_RE_THROW();
	}
	PG_END_TRY();
	sa_show_step(facts, NULL);
	MemoryContextDelete(MemoryContextSwitchTo(outer));
}

static Datum
jsonb_or_null(const SaPlan *plan, const SaValue *values, bool *is_null)
{
	*is_null = values == NULL;
	return values ? JsonbPGetDatum(sa_values_to_jsonb(plan->shape, values)) : (Datum) 0;
}

static bool
note_difference(const SaPlan *plan, const SaDifference *difference, void *argument)
{
	static const char *const names[] = {
		[SA_INSERT] = "MISSING", [SA_UPDATE] = "DIFFERENT", [SA_DELETE] = "EXTRA"};
	Listing *listing = argument;
	bool nulls[3] = {false};

	listing->counts[difference->cure]++;
	if (listing->result == NULL)
		return true;
	if (listing->room-- > 0)
		tuplestore_putvalues(listing->result->setResult, listing->result->setDesc,
							 (Datum[]){CStringGetTextDatum(names[difference->cure]),
									   jsonb_or_null(plan, difference->source_values, &nulls[1]),
									   jsonb_or_null(plan, difference->local_values, &nulls[2])},
							 nulls);
	return listing->room > 0;
}

static bool
note_differences(SaPlan *plan, void *argument)
{
	Listing *listing = argument;
	SaSuspects suspects = sa_find_suspects(plan);

	listing->source_rows = suspects.source_rows;
	sa_visit_differences(plan, &suspects, note_difference, listing);
	return true;
}

static void
compare_table(SaTableComparison *comparison, void *listing)
{
	sa_at_cut(comparison, note_differences, listing);
}

static void
repair_table(SaTableComparison *comparison, void *argument)
{
	Repair *repair = argument;

	repair->result = sa_converge(comparison, &repair->limits);
}

static void
await_cut(SaTableComparison *comparison, void *unused)
{
	sa_at_cut(comparison, NULL, NULL);
}

Datum
sa_sql_await_cut(PG_FUNCTION_ARGS)
{
	work_on_table(&(SaTableFacts){.apply_name = SA_GETARG_STRING(0)}, await_cut, NULL);
	PG_RETURN_VOID();
}

Datum
sa_sql_count_differences(PG_FUNCTION_ARGS)
{
	Listing listing = {0};

	work_on_table(facts_of(PG_GETARG_HEAPTUPLEHEADER(0)), compare_table, &listing);
	return sa_record_result(fcinfo, (const char *[]){sa_int64_text(listing.source_rows),
													 sa_int64_text(listing.counts[SA_INSERT]),
													 sa_int64_text(listing.counts[SA_DELETE]),
													 sa_int64_text(listing.counts[SA_UPDATE])});
}

Datum
sa_sql_list_differences(PG_FUNCTION_ARGS)
{
	InitMaterializedSRF(fcinfo, 0);
	work_on_table(facts_of(PG_GETARG_HEAPTUPLEHEADER(0)), compare_table,
				  &(Listing){(ReturnSetInfo *) fcinfo->resultinfo, PG_GETARG_INT32(1)});
	return (Datum) 0;
}

Datum
sa_sql_repair_differences(PG_FUNCTION_ARGS)
{
	Repair repair = {{PG_GETARG_BOOL(1), PG_GETARG_INT64(2), PG_GETARG_BOOL(3)}};

	sa_require_writable("converge()");
	work_on_table(facts_of(PG_GETARG_HEAPTUPLEHEADER(0)), repair_table, &repair);

	SaConvergence result = repair.result;

	return sa_record_result(
		fcinfo, (const char *[]){sa_int64_text(result.counts.written[SA_INSERT]),
								 sa_int64_text(result.counts.written[SA_UPDATE]),
								 sa_int64_text(result.counts.written[SA_DELETE]),
								 sa_int64_text(result.counts.withheld),
								 sa_int64_text(result.counts.lost), sa_int64_text(result.spared)});
}
