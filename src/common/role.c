/*
 * Switching roles.
 */
#include "postgres.h"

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
	 * write/deferred.c and dispatch/leftovers.c close those ways to more rights instead.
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
			errhint("Run GRANT %s TO %s, or change the owner.", quote_identifier(role_name),
					quote_identifier(member_name)));
}
