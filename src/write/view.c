/*
 * Looking through views.
 */
#include "postgres.h"

#include "access/relation.h"
#include "miscadmin.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "utils/rls.h"

#include "write/view.h"

bool
sa_writes_instead(Relation relation)
{
	if (relation->rd_rel->relkind != RELKIND_VIEW)
		return false;

	const TriggerDesc *triggers = relation->trigdesc;

	if (relation->rd_rules->numLocks > 1 ||
		(triggers && (triggers->trig_insert_instead_row || triggers->trig_update_instead_row ||
					  triggers->trig_delete_instead_row)))
		return true;

	const Query *query = get_view_query(relation);
	const List *from = query->jointree->fromlist;

	if (list_length(from) != 1 || !IsA(linitial(from), RangeTblRef))
		return false;

	const RangeTblEntry *base = rt_fetch(linitial_node(RangeTblRef, from)->rtindex, query->rtable);

	if (base->rtekind != RTE_RELATION || base->relkind != RELKIND_VIEW)
		return false;
	check_stack_depth();

	Relation below = relation_open(base->relid, AccessShareLock);
	bool result = sa_writes_instead(below);

	relation_close(below, NoLock);
	return result;
}

bool
sa_view_is_under_row_security(Relation relation)
{
	if (relation->rd_rel->relkind != RELKIND_VIEW)
		return false;

	Oid reader = RelationHasSecurityInvoker(relation) ? GetUserId() : relation->rd_rel->relowner;
	bool is_secured = false;
	const ListCell *cell;

	check_stack_depth();
	foreach(cell, get_view_query(relation)->rtable)
	{
		const RangeTblEntry *entry = lfirst(cell);

		if (entry->rtekind != RTE_RELATION || entry->relid == RelationGetRelid(relation))
			continue;

		Relation below = relation_open(entry->relid, AccessShareLock);

		is_secured |= check_enable_rls(entry->relid, reader, true) == RLS_ENABLED ||
					  sa_view_is_under_row_security(below);
		relation_close(below, NoLock);
	}
	return is_secured;
}
