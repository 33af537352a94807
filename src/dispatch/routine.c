/*
 * Signatures of handlers and mending functions.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "commands/dbcommands.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#include "change/column_name.h"
#include "common/compat.h"
#include "common/names.h"
#include "dispatch/routine.h"

#define MAX_ARGUMENTS 2

/* A type is named as in pg_type, and belongs to the extension or to pg_catalog. */
typedef struct Signature
{
	const char *kind_name;
	const char *setter;
	const char *arguments[MAX_ARGUMENTS];
	const char *result; /* NULL if the result is ignored */
} Signature;

static const Signature signatures[] = {
	[SA_DML_HANDLER] = {"DML handler", "set_dml_handler", {"lcr"}},
	[SA_ERROR_HANDLER] = {"error handler", "set_dml_handler", {"lcr", "apply_error"}},
	[SA_DDL_HANDLER] = {"DDL handler", "set_ddl_handler", {"ddl_lcr"}},
	[SA_BATCH_HANDLER] = {"batch handler", "set_batch_handler", {"_lcr"}},
	[SA_PRECOMMIT_HANDLER] = {"precommit handler", "set_precommit_handler", {"pg_lsn"}},
	[SA_MENDER] = {"mending function", "execute_error", {"lcr"}, "lcr"},
};

const char *
sa_routine_kind_name(SaRoutineKind kind)
{
	return signatures[kind].kind_name;
}

const char *
sa_routine_setter(SaRoutineKind kind)
{
	return signatures[kind].setter;
}

SaRoutineKind
sa_parse_routine_kind(const char *name)
{
	for (size_t kind = 0; kind < lengthof(signatures); kind++)
	{
		if (strcmp(signatures[kind].kind_name, name) == 0)
			return (SaRoutineKind) kind;
	}
	elog(ERROR, "unrecognized kind of routine \"%s\"", name);
}

static Oid
type_in(Oid schema, const char *name)
{
	return GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum(name),
						   ObjectIdGetDatum(schema));
}

static Oid
type_named(const char *name)
{
	Oid own = type_in(get_namespace_oid(SA_SCHEMA, false), name);

	return OidIsValid(own) ? own : type_in(PG_CATALOG_NAMESPACE, name);
}

static oidvector *
argument_types(const Signature *signature)
{
	Oid types[MAX_ARGUMENTS] = {0};
	int count = 0;

	for (; count < MAX_ARGUMENTS && signature->arguments[count]; count++)
		types[count] = type_named(signature->arguments[count]);
	return buildoidvector(types, count);
}

static Oid
routine_with_arguments(const Signature *signature, const char *schema, const char *name)
{
	return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
						   PointerGetDatum(argument_types(signature)),
						   ObjectIdGetDatum(get_namespace_oid(schema, true)));
}

Oid
sa_lookup_routine(SaRoutineKind kind, const char *schema, const char *name)
{
	const Signature *signature = &signatures[kind];
	Oid routine = routine_with_arguments(signature, schema, name);

	if (!OidIsValid(routine))
		return InvalidOid;

	char prokind = get_func_prokind(routine);
	bool fits = (prokind == PROKIND_FUNCTION || prokind == PROKIND_PROCEDURE) &&
				!get_func_retset(routine) &&
				(!signature->result || get_func_rettype(routine) == type_named(signature->result));

	return fits ? routine : InvalidOid;
}

/* Where a list of arguments in parentheses follows the name; NULL if none does. */
static const char *
find_argument_list(const char *given)
{
	bool is_quoted = false;

	for (const char *next = given; *next; next++)
	{
		is_quoted ^= *next == '"';
		if (*next == '(' && !is_quoted && strchr(next, ')'))
			return next;
	}
	return NULL;
}

static char *
without_signature(const char *given)
{
	const char *arguments = find_argument_list(given);

	return arguments ? pnstrdup(given, arguments - given) : pstrdup(given);
}

/* The last word of an argument such as "INOUT change streams_apply.lcr". Cuts up the text. */
static const char *
bare_type_name(char *argument)
{
	const char *last = "";
	char *rest;

	for (char *word = strtok_r(argument, " \t\n\r.", &rest); word;
		 word = strtok_r(NULL, " \t\n\r.", &rest))
		last = word;
	return sa_fold_column(last);
}

/*
 * The kind decides the signature, so one that the user gives can only contradict it. Types go by
 * their bare names, since the extension's schema need not be on the user's search path.
 */
static bool
agrees_with_signature(const char *given, const Signature *signature)
{
	const char *list = find_argument_list(given);

	if (list == NULL || list[1] == ')')
		return true;

	const oidvector *types = argument_types(signature);
	char *arguments = pnstrdup(list + 1, strrchr(list, ')') - list - 1);
	char *rest;
	int count = 0;

	for (char *argument = strtok_r(arguments, ",", &rest); argument;
		 argument = strtok_r(NULL, ",", &rest))
	{
		if (count == types->dim1 ||
			strcmp(bare_type_name(argument),
				   bare_type_name(format_type_be(types->values[count++]))) != 0)
			return false;
	}
	return count == types->dim1;
}

static List *
parse_routine_name(const char *given)
{
	List *parts;

	if (!SplitIdentifierString(without_signature(given), '.', &parts) || parts == NIL ||
		list_length(parts) > 3 || ((const char *) llast(parts))[0] == '\0' ||
		(list_length(parts) == 3 && get_database_oid(linitial(parts), true) != MyDatabaseId))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				given[0] ? errmsg("invalid user_procedure: \"%s\"", given)
						 : errmsg("user_procedure is missing"),
				errhint("Give name or schema.name in user_procedure, or NULL for none."));
	return parts;
}

static char *
describe_signature(const Signature *signature)
{
	const oidvector *types = argument_types(signature);
	StringInfoData sentence;

	initStringInfo(&sentence);
	appendStringInfo(&sentence, "Each %s is a function%s that takes (", signature->kind_name,
					 signature->result ? "" : " or procedure");
	for (int i = 0; i < types->dim1; i++)
		appendStringInfo(&sentence, "%s%s", i > 0 ? ", " : "",
						 format_type_be_qualified(types->values[i]));
	appendStringInfo(&sentence, ") and returns %s.",
					 signature->result ? format_type_be_qualified(type_named(signature->result))
									   : "no set");
	return sentence.data;
}

/* The routines of that name whatever their signatures, as a list for a message. */
static char *
describe_namesakes(const List *schemas, const char *name)
{
	CatCList *candidates = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
	StringInfoData found;
	const ListCell *cell;

	initStringInfo(&found);
	foreach(cell, schemas)
	{
		for (int i = 0; i < candidates->n_members; i++)
		{
			const FormData_pg_proc *routine =
				(Form_pg_proc) GETSTRUCT(&candidates->members[i]->tuple);

			if (routine->pronamespace == get_namespace_oid(lfirst(cell), true))
				appendStringInfo(&found, "%s%s", found.len > 0 ? ", " : "",
								 format_procedure_qualified(routine->oid));
		}
	}
	ReleaseSysCacheList(candidates);
	return found.len > 0 ? found.data : NULL;
}

pg_noreturn static void
raise_not_found(const Signature *signature, const char *given, const List *schemas,
				const char *name)
{
	const char *namesakes = describe_namesakes(schemas, name);
	int sqlstate = ERRCODE_UNDEFINED_FUNCTION;
	const ListCell *cell;

	if (namesakes == NULL)
		ereport(ERROR, errcode(sqlstate), errmsg("user_procedure %s does not exist", given),
				errhint("%s Create it first%s.", describe_signature(signature),
						signature->result ? "" : ", and not as a temporary one"));
	foreach(cell, schemas)
	{
		if (signature->result && OidIsValid(routine_with_arguments(signature, lfirst(cell), name)))
			sqlstate = ERRCODE_INVALID_FUNCTION_DEFINITION;
	}
	ereport(ERROR, errcode(sqlstate), errmsg("user_procedure %s has the wrong signature", given),
			errdetail("Found %s.", namesakes), errhint("%s", describe_signature(signature)));
}

/* A handler is called by other sessions, so only a mending function may be a temporary one. */
static List *
schemas_to_search(SaRoutineKind kind, const List *parts, const List *search_path)
{
	List *schemas = NIL;
	const ListCell *cell;

	if (list_length(parts) > 1)
	{
		char *schema = list_nth(parts, list_length(parts) - 2);

		/* This resolves the alias pg_temp, and checks the right to use the schema. */
		Oid id = LookupExplicitNamespace(schema, true);

		if (OidIsValid(id) && (kind == SA_MENDER || !isAnyTempNamespace(id)))
			schemas = list_make1(get_namespace_name(id));
		return schemas;
	}
	foreach(cell, search_path)
	{
		if (!isAnyTempNamespace(get_namespace_oid(lfirst(cell), true)))
			schemas = lappend(schemas, lfirst(cell));
	}
	return schemas;
}

Oid
sa_find_routine(SaRoutineKind kind, const char *given, const List *search_path)
{
	List *parts = parse_routine_name(given);
	List *schemas = schemas_to_search(kind, parts, search_path);
	ListCell *cell;

	if (!agrees_with_signature(given, &signatures[kind]))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("user_procedure %s has the wrong signature", given),
				errhint("%s", describe_signature(&signatures[kind])));
	foreach(cell, schemas)
	{
		Oid routine = sa_lookup_routine(kind, lfirst(cell), llast(parts));

		if (OidIsValid(routine))
			return routine;
	}
	raise_not_found(&signatures[kind], given, schemas, llast(parts));
	pg_unreachable();
}
