/*
 * Differences between PostgreSQL 15 and 18. No other file tests the server's version.
 */
#ifndef SA_COMPAT_H
#define SA_COMPAT_H

/* Before 15.4 the launcher could not tell a half-dropped database. */
#if PG_VERSION_NUM < 150004 || PG_VERSION_NUM >= 190000
#error "streams_apply builds on PostgreSQL 15.4 to 18"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

#if PG_VERSION_NUM < 180000
#define pg_noreturn pg_attribute_noreturn()
#endif

/* Replication origins */

#if PG_VERSION_NUM >= 160000
#define sa_origin_session_setup(origin) replorigin_session_setup(origin, 0)
#else
#define sa_origin_session_setup(origin) replorigin_session_setup(origin)
#endif

/* Hooks */

#if PG_VERSION_NUM >= 160000
#define sa_owns_database(oid) object_ownercheck(DatabaseRelationId, oid, GetUserId())
#define sa_owns_extension(oid) object_ownercheck(ExtensionRelationId, oid, GetUserId())
#define sa_owns_schema(oid) object_ownercheck(NamespaceRelationId, oid, GetUserId())
#else
#define sa_owns_database(oid) pg_database_ownercheck(oid, GetUserId())
#define sa_owns_extension(oid) pg_extension_ownercheck(oid, GetUserId())
#define sa_owns_schema(oid) pg_namespace_ownercheck(oid, GetUserId())
#endif

/* A wait event for pg_stat_activity, which can have a name from 17 on. */
#if PG_VERSION_NUM >= 170000
#define sa_named_wait_event(name) WaitEventExtensionNew(name)
#else
#define sa_named_wait_event(name) PG_WAIT_EXTENSION
#endif

#if PG_VERSION_NUM >= 180000
#define SA_EXECUTE_ONCE_PARAMETER
#define SA_EXECUTE_ONCE_ARGUMENT
#define sa_executor_run(query) ExecutorRun(query, ForwardScanDirection, 0)
#else
#define SA_EXECUTE_ONCE_PARAMETER , bool execute_once
#define SA_EXECUTE_ONCE_ARGUMENT , execute_once
#define sa_executor_run(query) ExecutorRun(query, ForwardScanDirection, 0, true)
#endif

#if PG_VERSION_NUM >= 170000
#define sa_log_transactional_message(prefix, payload, size)                                        \
	LogLogicalMessage(prefix, payload, size, true, false)
#else
#define sa_log_transactional_message(prefix, payload, size)                                        \
	LogLogicalMessage(prefix, payload, size, true)
#endif

/* Privileges */

#if PG_VERSION_NUM >= 160000
#define sa_member_can_set_role(member, role) member_can_set_role(member, role)
#define sa_schema_aclcheck(schema, role, mode)                                                     \
	object_aclcheck(NamespaceRelationId, schema, role, mode)
#else
#define sa_member_can_set_role(member, role) is_member_of_role(member, role)
#define sa_schema_aclcheck(schema, role, mode) pg_namespace_aclcheck(schema, role, mode)
#endif

/* The executor */

#if PG_VERSION_NUM >= 180000
#define sa_index_beginscan(table, index, snapshot, key_count)                                      \
	index_beginscan(table, index, snapshot, NULL, key_count, 0)
#define sa_exec_init_range_table(state, entries, permissions)                                      \
	ExecInitRangeTable(state, entries, permissions, bms_make_singleton(1))
#else
#define sa_index_beginscan(table, index, snapshot, key_count)                                      \
	index_beginscan(table, index, snapshot, key_count, 0)
#define sa_exec_init_range_table(state, entries, permissions)                                      \
	ExecInitRangeTable(state, entries, permissions)
#endif

#if PG_VERSION_NUM >= 160000
#define sa_read_btree_root(index, table) _bt_getroot(index, table, BT_READ)
#else
#define sa_read_btree_root(index, table) _bt_getroot(index, BT_READ)
#endif

#if PG_VERSION_NUM >= 170000
#define sa_index_insert_cleanup(index, info) index_insert_cleanup(index, info)
#else
#define sa_index_insert_cleanup(index, info) ((void) 0)
#endif

#if PG_VERSION_NUM >= 160000
#define SaIndexUpdate TU_UpdateIndexes
#define sa_updates_all_indexes(which) ((which) == TU_All)
#define sa_init_range_table(state, entry, updated_columns)                                         \
	do                                                                                             \
	{                                                                                              \
		List *permissions = NIL;                                                                   \
		addRTEPermissionInfo(&permissions, entry)->updatedCols = (updated_columns);                \
		sa_exec_init_range_table(state, list_make1(entry), permissions);                           \
	} while (0)
#define sa_insert_index_entries(result, slot, state)                                               \
	ExecInsertIndexTuples(result, slot, state, false, false, NULL, NIL, false)
#define sa_update_index_entries(result, slot, state, which)                                        \
	ExecInsertIndexTuples(result, slot, state, true, false, NULL, NIL, (which) == TU_Summarizing)
#define sa_init_recheck(recheck, state) EvalPlanQualInit(recheck, state, NULL, NIL, -1, NIL)
#else
#define SaIndexUpdate bool
#define sa_updates_all_indexes(which) (which)
#define sa_init_range_table(state, entry, updated_columns)                                         \
	((entry)->updatedCols = (updated_columns), ExecInitRangeTable(state, list_make1(entry)))
#define sa_insert_index_entries(result, slot, state)                                               \
	ExecInsertIndexTuples(result, slot, state, false, false, NULL, NIL)
#define sa_update_index_entries(result, slot, state, which)                                        \
	ExecInsertIndexTuples(result, slot, state, true, false, NULL, NIL)
#define sa_init_recheck(recheck, state) EvalPlanQualInit(recheck, state, NULL, NIL, -1)
#endif

#endif
