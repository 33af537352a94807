/*
 * A partition inherits its parent's triggers but not its replica identity, and the stamp trigger
 * refuses an UPDATE or DELETE that would be sent without its old values.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "tcop/utility.h"

#include "api/stamp_partitions.h"
#include "catalog/access.h"
#include "write/stamp.h"

static ProcessUtility_hook_type next_utility_hook;

/* The table that a statement makes a partition, or NULL. ATTACH takes no other subcommand. */
static const RangeVar *
new_partition(Node *statement)
{
	if (IsA(statement, CreateStmt) && castNode(CreateStmt, statement)->partbound != NULL)
		return castNode(CreateStmt, statement)->relation;
	if (!IsA(statement, AlterTableStmt) || castNode(AlterTableStmt, statement)->cmds == NIL)
		return NULL;

	const AlterTableCmd *command = linitial(castNode(AlterTableStmt, statement)->cmds);

	return command->subtype == AT_AttachPartition ? castNode(PartitionCmd, command->def)->name
												  : NULL;
}

static void
prepare_partition(const RangeVar *name)
{
	CommandCounterIncrement();

	Relation partition = relation_openrv_extended(name, AccessShareLock, true);

	if (partition == NULL)
		return;

	Oid id = RelationGetRelid(partition);
	bool has_stamps = sa_stamp_column(partition) != NULL;

	relation_close(partition, AccessShareLock);
	if (has_stamps)
		sa_query("SELECT streams_apply._set_full_identity($1::oid)", psprintf("%u", id));
}

static void
on_utility(PlannedStmt *planned, const char *query, bool read_only_tree,
		   ProcessUtilityContext context, ParamListInfo parameters, QueryEnvironment *environment,
		   DestReceiver *destination, QueryCompletion *completion)
{
	const RangeVar *partition = new_partition(planned->utilityStmt);

	next_utility_hook(planned, query, read_only_tree, context, parameters, environment, destination,
					  completion);
	if (partition != NULL)
		prepare_partition(partition);
}

void
sa_stamp_partitions_init(void)
{
	next_utility_hook = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = on_utility;
}
