/*
 * Looking through expressions and types for functions that can run queries.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/execnodes.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "write/volatility.h"

static bool type_may_read_rows(Oid type);

static bool
function_may_read_rows(Oid function, void *unused)
{
	if (function < FirstNormalObjectId)
		return function == F_QUERY_TO_XML || function == F_TABLE_TO_XML;
	return func_volatile(function) != PROVOLATILE_IMMUTABLE;
}

static bool
node_may_read_rows(Node *node, void *unused)
{
	if (node == NULL)
		return false;
	if (IsA(node, CoerceToDomain) && type_may_read_rows(exprType(node)))
		return true;
	return check_functions_in_node(node, function_may_read_rows, NULL) ||
		   expression_tree_walker(node, node_may_read_rows, NULL);
}

bool
sa_may_read_rows(Node *expression)
{
	return node_may_read_rows(expression, NULL);
}

static bool
domain_may_read_rows(Oid domain)
{
	/* The reference lasts until its memory context goes. */
	MemoryContext memory =
		AllocSetContextCreate(CurrentMemoryContext, "domain checks", ALLOCSET_SMALL_SIZES);
	DomainConstraintRef *checks = MemoryContextAlloc(memory, sizeof(DomainConstraintRef));
	bool may_read = false;
	ListCell *cell;

	InitDomainConstraintRef(domain, checks, memory, false);
	foreach(cell, checks->constraints)
		may_read |= sa_may_read_rows((Node *) lfirst_node(DomainConstraintState, cell)->check_expr);
	MemoryContextDelete(memory);
	return may_read;
}

static bool
columns_may_read_rows(TupleDesc descriptor)
{
	for (int i = 0; i < descriptor->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(descriptor, i);

		if (!column->attisdropped && type_may_read_rows(column->atttypid))
			return true;
	}
	return false;
}

static bool
type_may_read_rows(Oid type)
{
	if (type < FirstNormalObjectId)
		return false;
	check_stack_depth();
	switch (get_typtype(type))
	{
		case TYPTYPE_DOMAIN:
			return domain_may_read_rows(type) || type_may_read_rows(getBaseType(type));
		case TYPTYPE_COMPOSITE:
			return columns_may_read_rows(lookup_rowtype_tupdesc_copy(type, -1));
		case TYPTYPE_RANGE:
			return type_may_read_rows(get_range_subtype(type));
		case TYPTYPE_MULTIRANGE:
			return type_may_read_rows(get_multirange_range(type));
		default:
			return type_may_read_rows(get_element_type(type));
	}
}

bool
sa_checks_may_read_rows(TupleDesc table)
{
	for (int i = 0; table->constr && i < table->constr->num_check; i++)
	{
		if (sa_may_read_rows(stringToNode(table->constr->check[i].ccbin)))
			return true;
	}
	return columns_may_read_rows(table);
}
