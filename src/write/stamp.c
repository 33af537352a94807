/*
 * Making and comparing stamps.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "common/pg_prng.h"
#include "executor/spi.h"
#include "utils/datetime.h"
#include "utils/lsyscache.h"
#include "utils/reltrigger.h"
#include "utils/timestamp.h"

#include "common/names.h"
#include "write/stamp.h"

#define TIME_FORMAT "%04d-%02d-%02dT%02d:%02d:%02d.%06dZ"

char *
sa_stamp_column(Relation table)
{
	for (int i = 0; table->trigdesc && i < table->trigdesc->numtriggers; i++)
	{
		const Trigger *trigger = &table->trigdesc->triggers[i];

		if (trigger->tgnargs == 1 &&
			get_func_namespace(trigger->tgfoid) == get_namespace_oid(SA_SCHEMA, true) &&
			strcmp(get_func_name(trigger->tgfoid), "_stamp_row") == 0)
			return pstrdup(trigger->tgargs[0]);
	}
	return NULL;
}

int
sa_stamp_position(TupleDesc descriptor, const char *column, const char *table_name)
{
	int number = SPI_fnumber(descriptor, column);

	if (number <= 0 || SPI_gettypeid(descriptor, number) != TEXTOID)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("table \"%s\" has no stamp column \"%s\" of type text", table_name, column),
				errhint("Undo the change to that column, or call remove_auto_cdr."));
	return number - 1;
}

void
sa_raise_stamp_without_key(const char *table_name)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table \"%s\" has stamps, but no primary key", table_name),
			errhint("Add the primary key again, or call remove_auto_cdr."));
}

static char *
stamp_of_time(Timestamp time)
{
	struct pg_tm fields;
	fsec_t microseconds;
	uint64 tie_breaker = pg_prng_uint64(&pg_global_prng_state);

	if (timestamp2tm(time, NULL, &fields, &microseconds, NULL, NULL) != 0)
		elog(ERROR, "the time of a stamp is out of range");
	return psprintf(TIME_FORMAT " %08x%08x", fields.tm_year, fields.tm_mon, fields.tm_mday,
					fields.tm_hour, fields.tm_min, fields.tm_sec, microseconds,
					(uint32) (tie_breaker >> 32), (uint32) tie_breaker);
}

static bool
parse_time(const char *stamp, Timestamp *time)
{
	struct pg_tm fields = {0};
	fsec_t microseconds;

	return sscanf(stamp, TIME_FORMAT, &fields.tm_year, &fields.tm_mon, &fields.tm_mday,
				  &fields.tm_hour, &fields.tm_min, &fields.tm_sec, &microseconds) == 7 &&
		   tm2timestamp(&fields, microseconds, NULL, time) == 0;
}

char *
sa_next_stamp(const char *floor)
{
	char *stamp = stamp_of_time(GetCurrentTimestamp());
	Timestamp floor_time;

	if (sa_compare_stamps(stamp, floor) <= 0 && parse_time(floor, &floor_time))
		stamp = stamp_of_time(floor_time + 1);
	if (sa_compare_stamps(stamp, floor) <= 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("\"%s\" is not a valid stamp", floor),
				errdetail("It was written while the stamp trigger did not fire."),
				errhint("Set it to its default at every site, under session_replication_role = "
						"replica and with the applies stopped."));
	return stamp;
}

bool
sa_is_stamp_ahead(const char *stamp)
{
	Timestamp time;

	return stamp != NULL && parse_time(stamp, &time) && time >= GetCurrentTimestamp();
}

int
sa_compare_stamps(const char *one, const char *other)
{
	return strcmp(one ? one : "", other ? other : "");
}
