/*
 * Putting the settings in force for a table into words, for explain_apply and check_apply.
 */
#ifndef SA_SETTING_NOTES_H
#define SA_SETTING_NOTES_H

#include "catalog/table_settings.h"

/* A phrase for each setting that bears on the command, other than handlers and key columns. */
extern List *sa_setting_notes(const SaTableSettings *table, SaCommand command);

/* Whether a setting has the command's old values compared with the row. */
extern bool sa_needs_old_values(const SaTableSettings *table, SaCommand command);

/* The columns that a write finds its row by, if the source sends the old values of `identity`. */
extern List *sa_key_for_identity(const SaTableSettings *table, const List *identity);

#endif
