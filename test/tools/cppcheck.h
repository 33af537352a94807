/*
 * What cppcheck must know of PostgreSQL's macros. It is given no server headers, which would make
 * it many times slower.
 */
#define DEBUG1 14
#define LOG 15
#define NOTICE 18
#define WARNING 19
#define ERROR 21
#define FATAL 22

#define ereport(level, ...)                                                                        \
	do                                                                                             \
	{                                                                                              \
		report(__VA_ARGS__);                                                                       \
		if ((level) >= ERROR)                                                                      \
			abort();                                                                               \
	} while (0)
#define elog ereport

#define PG_TRY(...) if (no_error_yet())
#define PG_CATCH(...) else
#define PG_FINALLY(...)
#define PG_END_TRY(...)
#define PG_RE_THROW() abort()

#define foreach(cell, list) for (cell = list_head(list); cell; cell = lnext(list, cell))

#define INT64_FORMAT "%ld"
#define UINT64_FORMAT "%lu"
#define PGDLLEXPORT
#define pg_attribute_printf(format, first)
#define pg_attribute_noreturn() __attribute__((noreturn))
