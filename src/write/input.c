/*
 * A short cut past the server's parser of dates and times, which costs a tenth of a plain insert.
 *
 * It reads "2020-01-31", "2020-01-31 23:59:59.5" and "2020-01-31 23:59:59.5+00", whose meaning no
 * setting changes. All else, every error included, is left to the server.
 */
#include "postgres.h"

#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

#include "write/input.h"

static inline bool
is_digit(char character)
{
	return character >= '0' && character <= '9';
}

/* Each of these moves `text` past what it reads. */
static inline bool
read_character(const char **text, char wanted)
{
	return *(*text)++ == wanted;
}

static inline bool
read_number(const char **text, int digits, int least, int most, int *number)
{
	for (*number = 0; digits > 0 && is_digit(**text); digits--)
		*number = *number * 10 + (*(*text)++ - '0');
	return digits == 0 && *number >= least && *number <= most;
}

static bool
read_date(const char **text, DateADT *date)
{
	int year;
	int month;
	int day;

	if (!(read_number(text, 4, 1, 9999, &year) && read_character(text, '-') &&
		  read_number(text, 2, 1, MONTHS_PER_YEAR, &month) && read_character(text, '-') &&
		  read_number(text, 2, 1, day_tab[isleap(year)][month - 1], &day)))
		return false;
	*date = date2j(year, month, day) - POSTGRES_EPOCH_JDATE;
	return true;
}

/* It stops before a digit that would need rounding. */
static bool
read_time(const char **text, int precision, TimeADT *time)
{
	int hour;
	int minute;
	int second;

	if (!(read_number(text, 2, 0, HOURS_PER_DAY - 1, &hour) && read_character(text, ':') &&
		  read_number(text, 2, 0, MINS_PER_HOUR - 1, &minute) && read_character(text, ':') &&
		  read_number(text, 2, 0, SECS_PER_MINUTE - 1, &second)))
		return false;
	*time = hour * USECS_PER_HOUR + minute * USECS_PER_MINUTE + second * USECS_PER_SEC;
	if (**text != '.' || !is_digit((*text)[1]))
		return true;
	(*text)++;
	for (int64 unit = USECS_PER_SEC / 10; precision-- > 0 && is_digit(**text); unit /= 10)
		*time += unit * (*(*text)++ - '0');
	return true;
}

static bool
read_iso_form(Oid input_function, int32 typmod, const char *text, Datum *value)
{
	bool has_zone = input_function == F_TIMESTAMPTZ_IN;
	bool has_time = has_zone || input_function == F_TIMESTAMP_IN;
	DateADT date;
	TimeADT time = 0;

	if (!(has_time || input_function == F_DATE_IN) || !read_date(&text, &date))
		return false;
	if (has_time && !(read_character(&text, ' ') &&
					  read_time(&text, typmod < 0 ? MAX_TIMESTAMP_PRECISION : typmod, &time)))
		return false;
	if (strcmp(text, has_zone ? "+00" : "") != 0)
		return false;
	*value = has_time ? TimestampGetDatum(date * USECS_PER_DAY + time) : DateADTGetDatum(date);
	return true;
}

Datum
sa_call_input(FmgrInfo *input, const char *text, Oid parameter, int32 typmod)
{
	Datum value;

	if (text != NULL && read_iso_form(input->fn_oid, typmod, text, &value))
		return value;
	return InputFunctionCall(input, unconstify(char *, text), parameter, typmod);
}
