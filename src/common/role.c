/*
 * Switching roles.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/catalog.h"
#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "common/compat.h"
#include "common/role.h"

/* A flag of our own in the security context, which an abort restores. The server uses the low bits.
 */
#define SECURITY_SWITCHED_BY_APPLY (1 << 24)

SaRoleSwitch
sa_become(Oid role)
{
	SaRoleSwitch role_switch;

	/*
	 * Not SECURITY_RESTRICTED_OPERATION, which forbids deferred constraints and temporary tables.
	 * write/deferred.c and dispatch/session_guard.c close those ways to more rights instead.
	 */
	GetUserIdAndSecContext(&role_switch.outer_role, &role_switch.outer_security_context);
	SetUserIdAndSecContext(role, role_switch.outer_security_context | SECURITY_LOCAL_USERID_CHANGE |
									 SECURITY_SWITCHED_BY_APPLY);
	role_switch.guc_nest_level = NewGUCNestLevel();
	return role_switch;
}

void
sa_revert(const SaRoleSwitch *role_switch)
{
	AtEOXact_GUC(false, role_switch->guc_nest_level);
	SetUserIdAndSecContext(role_switch->outer_role, role_switch->outer_security_context);
}

bool
sa_has_become(void)
{
	Oid role;
	int security_context;

	GetUserIdAndSecContext(&role, &security_context);
	return (security_context & SECURITY_SWITCHED_BY_APPLY) != 0;
}

bool
sa_may_become(Oid member, Oid role)
{
	return member == role || sa_member_can_set_role(member, role);
}

/* Whether membership of the role would give more than what the role owns and has been granted. */
static bool
is_powerful(Oid role)
{
	Relation roles = table_open(AuthIdRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(roles, InvalidOid, false, NULL, 0, NULL);
	bool found = false;
	HeapTuple tuple;

	while (!found && (tuple = systable_getnext(scan)) != NULL)
	{
		const FormData_pg_authid *other = (Form_pg_authid) GETSTRUCT(tuple);
		bool has_power = other->rolsuper || other->rolcreaterole || other->rolreplication ||
						 other->rolbypassrls || IsReservedName(NameStr(other->rolname));

		found = has_power && is_member_of_role_nosuper(role, other->oid) &&
				(other->oid != ROLE_PG_DATABASE_OWNER || other->oid == role);
	}
	systable_endscan(scan);
	table_close(roles, AccessShareLock);
	return found;
}

char *
sa_membership_hint(Oid member, Oid role, const char *object)
{
	const char *name = GetUserNameFromId(member, true);

	if (name == NULL)
		return pstrdup("Choose another apply_user with alter_apply.");

	const char *member_name = quote_identifier(name);

	/*
	 * The server refuses a circle of memberships. From 16 on a member may lack the right to SET
	 * ROLE, which a repeated GRANT does not add unless it says so.
	 */
	if (!is_powerful(role) && !is_member_of_role_nosuper(role, member))
		return psprintf("Run GRANT %s TO %s%s.", quote_identifier(GetUserNameFromId(role, false)),
						member_name,
						is_member_of_role_nosuper(member, role) ? " WITH SET TRUE" : "");
	if (object)
		return psprintf("Run ALTER %s OWNER TO %s.", object, member_name);
	return psprintf("Make %s its owner, or a role that %s is a member of.", member_name,
					member_name);
}

void
sa_require_membership(Oid member, Oid role, const char *owned)
{
	if (sa_may_become(member, role))
		return;

	const char *member_name = GetUserNameFromId(member, false);
	const char *role_name = GetUserNameFromId(role, false);

	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("role \"%s\" is not a member of role \"%s\", the owner of %s", member_name,
				   role_name, owned),
			errhint("%s", sa_membership_hint(member, role, NULL)));
}
