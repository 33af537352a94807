/*
 * Differences between PostgreSQL 15 and 18. No other file tests the server's version.
 */
#ifndef SA_COMPAT_H
#define SA_COMPAT_H

#if PG_VERSION_NUM < 150000 || PG_VERSION_NUM >= 190000
#error "streams_apply builds on PostgreSQL 15 to 18"
#endif

#if PG_VERSION_NUM >= 160000
#include "varatt.h"
#endif

/* Replication connections and origins */

#if PG_VERSION_NUM >= 170000
#define sa_walrcv_connect(conninfo, name, error)                                                   \
	walrcv_connect(conninfo, true, true, false, name, error)
#elif PG_VERSION_NUM >= 160000
#define sa_walrcv_connect(conninfo, name, error) walrcv_connect(conninfo, true, false, name, error)
#else
#define sa_walrcv_connect(conninfo, name, error) walrcv_connect(conninfo, true, name, error)
#endif

#if PG_VERSION_NUM >= 160000
#define sa_walrcv_check_conninfo(conninfo) walrcv_check_conninfo(conninfo, false)
#else
#define sa_walrcv_check_conninfo(conninfo) walrcv_check_conninfo(conninfo)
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
#else
#define SA_EXECUTE_ONCE_PARAMETER , bool execute_once
#define SA_EXECUTE_ONCE_ARGUMENT , execute_once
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

#endif
