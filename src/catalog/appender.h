/*
 * Appending rows to a private table without the cost of SQL, for what is stored once for each
 * change or commit. The executor does the work, so a user's index is maintained like any other.
 */
#ifndef SA_APPENDER_H
#define SA_APPENDER_H

typedef struct SaAppender SaAppender;

/* Names the table, and then the columns that will be given. The others take their defaults. */
#define sa_appender_open(table_name, ...)                                                          \
	sa_appender_open_with(table_name, lengthof(((const char *[]){__VA_ARGS__})),                   \
						  (const char *[]){__VA_ARGS__})
extern SaAppender *sa_appender_open_with(const char *table_name, int column_count,
										 const char *const *columns);

/* Takes a value for each named column. For a type that is passed by reference, 0 means NULL. */
extern void sa_appender_add(SaAppender *appender, const Datum *values);

/* Makes the rows visible to this transaction. */
extern void sa_appender_close(SaAppender *appender);

#endif
