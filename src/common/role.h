/*
 * Running other people's code as those people.
 *
 * Code run between sa_become and sa_revert cannot change role, and its SETs are undone. An abort
 * reverts by itself.
 */
#ifndef SA_ROLE_H
#define SA_ROLE_H

typedef struct SaRoleSwitch
{
	Oid outer_role;
	int outer_security_context;
	int guc_nest_level;
} SaRoleSwitch;

extern SaRoleSwitch sa_become(Oid role);
extern void sa_revert(const SaRoleSwitch *role_switch);

/* Whether this runs between the two. */
extern bool sa_has_become(void);

/* Whether `member` may act as `role`. */
extern bool sa_may_become(Oid member, Oid role);

/*
 * A safe way to let `member` run what `role` owns: a GRANT, or else a change of owner. `object` is
 * what ALTER would be followed by, as in "TABLE public.t", or NULL.
 */
extern char *sa_membership_hint(Oid member, Oid role, const char *object);

/* Raises 42501 unless it may. `owned` names what the role owns, as in "table public.t". */
extern void sa_require_membership(Oid member, Oid role, const char *owned);

#endif
