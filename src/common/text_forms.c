/*
 * Pinning the settings that type input and output functions depend on.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/array.h"
#include "utils/bytea.h"
#include "utils/float.h"
#include "utils/pg_locale.h"
#include "utils/xml.h"

#include "common/text_forms.h"

typedef struct TextFormSetting
{
	const char *name;
	const char *value;
	bool holds;
} TextFormSetting;

/* Returns whether any setting differed; with `change`, corrects them. */
static bool
visit_settings(bool change, GucAction action)
{
	const TextFormSetting settings[] = {
		{"DateStyle", "ISO", DateStyle == USE_ISO_DATES},
		{"IntervalStyle", "postgres", IntervalStyle == INTSTYLE_POSTGRES},
		{"extra_float_digits", "3", extra_float_digits > 0},
		{"bytea_output", "hex", bytea_output == BYTEA_OUTPUT_HEX},
		{"array_nulls", "on", Array_nulls},
		{"xmloption", "content", xmloption == XMLOPTION_CONTENT},
		{"lc_monetary", "C", strcmp(locale_monetary, "C") == 0},
	};
	bool differed = false;

	for (size_t i = 0; i < lengthof(settings); i++)
	{
		if (settings[i].holds)
			continue;
		differed = true;
		if (change)
			set_config_option(settings[i].name, settings[i].value, PGC_USERSET, PGC_S_SESSION,
							  action, true, 0, false);
	}
	return differed;
}

void
sa_set_text_forms(GucAction action)
{
	visit_settings(true, action);
}

int
sa_pin_text_forms(void)
{
	if (!visit_settings(false, GUC_ACTION_SAVE))
		return 0;

	int nest_level = NewGUCNestLevel();

	sa_set_text_forms(GUC_ACTION_SAVE);
	return nest_level;
}

void
sa_unpin_text_forms(int pin)
{
	if (pin != 0)
		AtEOXact_GUC(true, pin);
}
