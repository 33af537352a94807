/*
 * Calling input functions, with short cuts past the slower ones, which cost a sixth of an insert.
 *
 * The short cuts read "t", "f", "-12.50", "-$1,234.50", "2020-01-31", "2020-01-31 23:59:59.5" and
 * "2020-01-31 23:59:59.5+00". All else, every error included, is left to the server.
 * test/pgtap/write_inputs.sql holds them against the server's own functions.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/cash.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"
#include "utils/timestamp.h"

#include "write/input.h"

/* With the three that may be appended to align the point, these fit an int64. */
#define MAX_DECIMAL_DIGITS 15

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

	if (!read_date(&text, &date))
		return false;
	if (has_time && !(read_character(&text, ' ') &&
					  read_time(&text, typmod < 0 ? MAX_TIMESTAMP_PRECISION : typmod, &time)))
		return false;
	if (strcmp(text, has_zone ? "+00" : "") != 0)
		return false;
	*value = has_time ? TimestampGetDatum(date * USECS_PER_DAY + time) : DateADTGetDatum(date);
	return true;
}

/* It leaves a number that would need rounding or padding, or that may not fit. */
static bool
read_decimal(int32 typmod, const char *text, Datum *value)
{
	bool is_negative = *text == '-';
	const char *point = NULL;
	int64 scaled = 0;
	int digits = 0;

	for (text += is_negative; *text != '\0'; text++)
	{
		if (*text == '.' && point == NULL)
			point = text;
		else if (is_digit(*text) && digits++ < MAX_DECIMAL_DIGITS)
			scaled = scaled * 10 + (*text - '0');
		else
			return false;
	}

	int scale = point ? (int) (text - point - 1) : 0;
	int32 limits = typmod - VARHDRSZ; /* the precision, and below it the scale */

	if (digits == 0 || (limits >= 0 && (scale != (limits & 0xFFFF) || digits > limits >> 16)))
		return false;
	*value = NumericGetDatum(int64_div_fast_to_numeric(is_negative ? -scaled : scaled, scale));
	return true;
}

/* Money comes as the C locale prints it, and to switch locale for each value would be slow. */
static bool
read_money(const char *text, Datum *value)
{
	bool is_negative = *text == '-';
	int64 dollars = 0;
	int digits = 0;
	int cents;

	text += is_negative;
	if (!read_character(&text, '$'))
		return false;
	for (; *text != '.'; text++)
	{
		if (is_digit(*text) && digits++ < MAX_DECIMAL_DIGITS)
			dollars = dollars * 10 + (*text - '0');
		else if (*text != ',')
			return false;
	}
	text++;
	if (!read_number(&text, 2, 0, 99, &cents) || *text != '\0')
		return false;
	*value = CashGetDatum((dollars * 100 + cents) * (is_negative ? -1 : 1));
	return true;
}

/*
 * A bare number comes from a numeric column or from a user. It is an amount of the database's
 * currency, which need not have the two decimal places of the C locale.
 */
static bool
read_amount(const char *text, Datum *value)
{
	if (!read_decimal(-1, text, value))
		return false;
	*value = DirectFunctionCall1(numeric_cash, *value);
	return true;
}

static bool
read_common_form(Oid input_function, int32 typmod, const char *text, Datum *value)
{
	switch (input_function)
	{
		case F_BOOLIN:
			*value = BoolGetDatum(text[0] == 't');
			return (text[0] == 't' || text[0] == 'f') && text[1] == '\0';
		case F_NUMERIC_IN:
			return read_decimal(typmod, text, value);
		case F_CASH_IN:
			return read_money(text, value) || read_amount(text, value);
		case F_DATE_IN:
		case F_TIMESTAMP_IN:
		case F_TIMESTAMPTZ_IN:
			return read_iso_form(input_function, typmod, text, value);
		default:
			return false;
	}
}

void
sa_input_init(SaInput *input, Oid type, int32 typmod, MemoryContext memory)
{
	Oid base = getBaseTypeAndTypmod(type, &typmod);
	Oid function;

	*input = (SaInput){.typmod = typmod,
					   .form = sa_text_form_of(base),
					   .domain = base == type ? InvalidOid : type};
	getTypeInputInfo(base, &function, &input->parameter);
	fmgr_info_cxt(function, &input->function, memory);
}

Datum
sa_call_input(SaInput *input, const char *text)
{
	Datum value = 0;

	if (text == NULL || read_common_form(input->function.fn_oid, input->typmod, text, &value))
		return value;

	int pin = input->form == SA_FORM_FIXED ? 0 : sa_pin_text_form(input->form);

	value = InputFunctionCall(&input->function, unconstify(char *, text), input->parameter,
							  input->typmod);
	if (pin != 0)
		sa_unpin_text_form(pin);
	return value;
}

void
sa_check_domain(SaInput *input, Datum value, bool is_null)
{
	if (OidIsValid(input->domain))
		domain_check(value, is_null, input->domain, &input->domain_cache, input->function.fn_mcxt);
}
