/*
 * Pinning the settings that type input and output functions depend on.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/bytea.h"
#include "utils/float.h"
#include "utils/lsyscache.h"
#include "utils/pg_locale.h"
#include "utils/typcache.h"
#include "utils/xml.h"

#include "common/text_forms.h"

#define SETTING_COUNT 7

typedef struct Setting
{
	const char *name;
	const char *value;
	bool holds;
} Setting;

typedef struct Settings
{
	Setting each[SETTING_COUNT];
} Settings;

static inline Settings
settings_for(SaTextForm form)
{
	return (Settings){{
		{"DateStyle", "ISO", DateStyle == USE_ISO_DATES},
		{"IntervalStyle", "postgres", IntervalStyle == INTSTYLE_POSTGRES},
		{"extra_float_digits", "3", extra_float_digits > 0},
		{"bytea_output", "hex", bytea_output == BYTEA_OUTPUT_HEX},
		{"array_nulls", "on", Array_nulls},
		{"xmloption", "content", xmloption == XMLOPTION_CONTENT},
		{"lc_monetary", "C", form != SA_FORM_MONETARY || strcmp(locale_monetary, "C") == 0},
	}};
}

int
sa_pin_text_form(SaTextForm form)
{
	if (form == SA_FORM_FIXED)
		return 0;

	Settings settings = settings_for(form);
	int nest_level = 0;

	for (int i = 0; i < SETTING_COUNT; i++)
	{
		if (settings.each[i].holds)
			continue;
		if (nest_level == 0)
			nest_level = NewGUCNestLevel();
		set_config_option(settings.each[i].name, settings.each[i].value, PGC_USERSET, PGC_S_SESSION,
						  GUC_ACTION_SAVE, true, 0, false);
	}
	return nest_level;
}

void
sa_unpin_text_form(int pin)
{
	if (pin != 0)
		AtEOXact_GUC(true, pin);
}

void
sa_reset_text_forms(GucAction action)
{
	Settings settings = settings_for(SA_FORM_MONETARY);

	for (int i = 0; i < SETTING_COUNT; i++)
		set_config_option(settings.each[i].name, NULL, PGC_USERSET, PGC_S_SESSION, action, true, 0,
						  false);
}

static SaTextForm
text_form_of_fields(Oid type)
{
	TupleDesc fields = lookup_rowtype_tupdesc(type, -1);
	SaTextForm form = SA_FORM_FIXED;

	for (int i = 0; i < fields->natts; i++)
	{
		Form_pg_attribute field = TupleDescAttr(fields, i);
		SaTextForm own = field->attisdropped ? SA_FORM_FIXED : sa_text_form_of(field->atttypid);

		form = Max(form, own);
	}
	ReleaseTupleDesc(fields);
	return form;
}

/* Any other base type is taken to be styled, since an extension's may print dates or floats. */
static SaTextForm
text_form_of_base_type(Oid type)
{
	switch (type)
	{
		case BOOLOID:
		case BPCHAROID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case JSONBOID:
		case JSONOID:
		case NUMERICOID:
		case TEXTOID:
		case UUIDOID:
		case VARCHAROID:
			return SA_FORM_FIXED;
		case MONEYOID:
			return SA_FORM_MONETARY;
		default:
			return SA_FORM_STYLED;
	}
}

SaTextForm
sa_text_form_of(Oid type)
{
	Oid element = get_element_type(type);

	check_stack_depth();
	if (OidIsValid(element))
		return sa_text_form_of(element) == SA_FORM_MONETARY ? SA_FORM_MONETARY : SA_FORM_STYLED;
	switch (get_typtype(type))
	{
		case TYPTYPE_DOMAIN:
			return sa_text_form_of(getBaseType(type));
		case TYPTYPE_COMPOSITE:
			return text_form_of_fields(type);
		case TYPTYPE_RANGE:
			return sa_text_form_of(get_range_subtype(type));
		case TYPTYPE_MULTIRANGE:
			return sa_text_form_of(get_multirange_range(type));
		case TYPTYPE_ENUM:
			return SA_FORM_FIXED;
		case TYPTYPE_PSEUDO:
			return SA_FORM_MONETARY; /* a record can hold anything */
		default:
			return text_form_of_base_type(type);
	}
}

void
sa_output_init(SaOutput *output, Oid type, MemoryContext memory)
{
	Oid function;
	bool is_varlena;

	getTypeOutputInfo(type, &function, &is_varlena);
	fmgr_info_cxt(function, &output->function, memory);
	output->form = sa_text_form_of(type);
}

char *
sa_call_output(SaOutput *output, Datum value)
{
	int pin = sa_pin_text_form(output->form);
	char *text = OutputFunctionCall(&output->function, value);

	sa_unpin_text_form(pin);
	return text;
}

char *
sa_value_text(Oid type, Datum value)
{
	SaOutput output;

	sa_output_init(&output, type, CurrentMemoryContext);
	return sa_call_output(&output, value);
}
