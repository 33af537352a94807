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

/* Hooks */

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
#define sa_schema_aclcheck(schema, role, mode) \
	object_aclcheck(NamespaceRelationId, schema, role, mode)
#else
#define sa_member_can_set_role(member, role) is_member_of_role(member, role)
#define sa_schema_aclcheck(schema, role, mode) pg_namespace_aclcheck(schema, role, mode)
#endif

/* The executor */

#endif
