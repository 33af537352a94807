/*
 * Deferred constraints and triggers, and who runs them.
 *
 * Left to the commit they would mix the transactions of a group, escape every savepoint, and run as
 * whoever commits. So they run at the end of each source transaction, each trigger as its table's
 * owner if a member of that role has written in it, and otherwise as the least of the roles that
 * have.
 */
#ifndef SA_DEFERRED_H
#define SA_DEFERRED_H

extern void sa_deferred_init(void);

/* Starts a source transaction: everything deferrable is deferred, and no role has acted yet. */
extern void sa_deferred_begin(void);
extern void sa_note_acting_role(Oid role);
extern void sa_note_constraints_set(void); /* by SET CONSTRAINTS */
extern void sa_deferred_check(void);

/*
 * For a write outside any source transaction, whose constraints stay deferred: until the commit,
 * a deferrable trigger runs as its table's owner if the current user is a member of that role.
 */
extern void sa_deferred_leave_to_commit(void);

/* Runs what is pending as the current user: for a caller's own, before an apply's work starts. */
extern void sa_run_pending_triggers(void);

/* Runs work that needs the current user's rights, and its triggers by the rule above. */
extern void sa_with_triggers_as_owners(void (*work)(void *argument), void *argument);

#endif
