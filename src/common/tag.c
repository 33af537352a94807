/*
 * Puts the session's tag into the WAL, as transactional logical messages.
 *
 * A reader starts each transaction with no tag, and each message replaces the tag for the rows
 * that follow it. Whenever a statement can write a row, the last surviving message of the
 * transaction agrees with the setting. Messages are written no earlier than that, so that a
 * transaction which only reads gets neither an XID nor WAL.
 */
#include "postgres.h"

#include <ctype.h>

#include "access/xact.h"
#include "access/xlog.h"
#include "executor/executor.h"
#include "replication/message.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "common/compat.h"
#include "common/tag.h"

#define MAX_DIGITS (2 * SA_TAG_MAX_BYTES)

static char *setting;

/* What a reader of this transaction takes the tag to be, and the subtransaction that told it. */
static char announced[MAX_DIGITS + 1];
static SubTransactionId announced_in = InvalidSubTransactionId;
static bool announcement_lost;

/* The reader's tag may differ from the setting. */
static bool message_due;

/* Where the outermost write in progress began. It may store a row whenever control returns to it.
 */
static SubTransactionId writing_in = InvalidSubTransactionId;

static ExecutorRun_hook_type next_executor_run;
static ExecutorFinish_hook_type next_executor_finish;
static ProcessUtility_hook_type next_process_utility;

static bool
is_well_formed(const char *hex, Size length)
{
	if (length % 2 != 0 || length > MAX_DIGITS)
		return false;
	for (Size i = 0; i < length; i++)
		if (!isxdigit((unsigned char) hex[i]))
			return false;
	return true;
}

bytea *
sa_tag_parse(const char *hex, Size length)
{
	if (length == 0 || !is_well_formed(hex, length))
		return NULL;

	bytea *tag = palloc(VARHDRSZ + length / 2);

	SET_VARSIZE(tag, VARHDRSZ + hex_decode(hex, length, VARDATA(tag)));
	return tag;
}

bytea *
sa_tag_get(void)
{
	return sa_tag_parse(setting, strlen(setting));
}

void
sa_tag_set(const bytea *tag)
{
	char hex[MAX_DIGITS + 1] = "";

	if (tag != NULL)
	{
		Size length = VARSIZE_ANY_EXHDR(tag);

		if (length > SA_TAG_MAX_BYTES)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("tag of %zu bytes is too long", length),
					errhint("A tag holds at most %d bytes.", SA_TAG_MAX_BYTES));
		hex[hex_encode(VARDATA_ANY(tag), length, hex)] = '\0';
	}
	SetConfigOption(SA_TAG_PREFIX, hex, PGC_USERSET, PGC_S_SESSION);
}

static void
announce(const char *hex)
{
	/*
	 * A rollback takes back the setting together with its messages, and in parallel mode only a
	 * function's SET clause can change the setting, for a time in which nothing is written.
	 */
	if (!XLogLogicalInfoActive() || !IsTransactionState() || IsInParallelMode())
		return;

	/*
	 * Decoding files a message under the position at which it ends, and a row under the one at
	 * which it starts. When the two tie in different subtransactions, the row may come out first.
	 * Of two messages, the first ties with no row.
	 */
	sa_log_transactional_message(SA_TAG_PREFIX, hex, strlen(hex));
	sa_log_transactional_message(SA_TAG_PREFIX, hex, strlen(hex));

	strlcpy(announced, hex, sizeof(announced));
	announced_in = GetCurrentSubTransactionId();
	announcement_lost = false;
	message_due = false;
}

/* A read-only transaction writes only temporary tables. */
bool
sa_tag_begin_write(void)
{
	if (XactReadOnly)
		return false;
	if (unlikely(message_due))
		announce(setting);
	if (writing_in != InvalidSubTransactionId)
		return false;
	writing_in = GetCurrentSubTransactionId();
	return true;
}

void
sa_tag_end_write(bool is_outermost)
{
	if (is_outermost)
		writing_in = InvalidSubTransactionId;
}

static bool
check_setting(char **value, void **extra, GucSource source)
{
	if (is_well_formed(*value, strlen(*value)))
		return true;
	GUC_check_errhint("A tag is an even number of hex digits, at most %d, or empty for none.",
					  MAX_DIGITS);
	return false;
}

static void
assign_setting(const char *value, void *extra)
{
	message_due = announcement_lost || strcmp(value, announced) != 0;
	if (message_due && writing_in != InvalidSubTransactionId)
		announce(value);
}

static void
on_transaction_event(XactEvent event, void *arg)
{
	bool ended =
		event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE;

	if (ended)
		writing_in = InvalidSubTransactionId;
	if (!ended || announced_in == InvalidSubTransactionId)
		return;
	announced[0] = '\0';
	announced_in = InvalidSubTransactionId;
	announcement_lost = false;
	message_due = setting[0] != '\0';
}

static void
on_subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event != SUBXACT_EVENT_ABORT_SUB)
		return;

	/* Ids only rise, so a later one belongs to a child of the one that rolls back. */
	if (announced_in >= id)
		announcement_lost = message_due = true;
	if (writing_in >= id)
		writing_in = InvalidSubTransactionId;
}

static bool
query_writes(const QueryDesc *query)
{
	return query->operation != CMD_SELECT || query->plannedstmt->hasModifyingCTE;
}

static void
executor_run(QueryDesc *query, ScanDirection direction, uint64 count SA_EXECUTE_ONCE_PARAMETER)
{
	/* CREATE TABLE AS counts, since FOR ALL TABLES publishes its rows. */
	bool writes = query_writes(query) || query->dest->mydest == DestIntoRel;
	bool is_outermost = writes && sa_tag_begin_write();

	next_executor_run(query, direction, count SA_EXECUTE_ONCE_ARGUMENT);
	sa_tag_end_write(is_outermost);
}

/* A modifying CTE that the main query has not read to its end writes its last rows here. */
static void
executor_finish(QueryDesc *query)
{
	bool is_outermost = query->plannedstmt->hasModifyingCTE && sa_tag_begin_write();

	next_executor_finish(query);
	sa_tag_end_write(is_outermost);
}

static bool
utility_writes(Node *statement)
{
	return IsA(statement, TruncateStmt) ||
		   (IsA(statement, CopyStmt) && castNode(CopyStmt, statement)->is_from);
}

static void
process_utility(PlannedStmt *plan, const char *query_string, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
				DestReceiver *dest, QueryCompletion *completion)
{
	bool is_outermost = utility_writes(plan->utilityStmt) && sa_tag_begin_write();

	next_process_utility(plan, query_string, read_only_tree, context, params, environment, dest,
						 completion);
	sa_tag_end_write(is_outermost);
}

void
sa_tag_init(void)
{
	DefineCustomStringVariable(
		SA_TAG_PREFIX, "Sets the tag, in hex digits, that this session's changes carry.", NULL,
		&setting, "", PGC_USERSET, 0, check_setting, assign_setting, NULL);

	RegisterXactCallback(on_transaction_event, NULL);
	RegisterSubXactCallback(on_subtransaction_event, NULL);

	next_executor_run = ExecutorRun_hook ? ExecutorRun_hook : standard_ExecutorRun;
	ExecutorRun_hook = executor_run;
	next_executor_finish = ExecutorFinish_hook ? ExecutorFinish_hook : standard_ExecutorFinish;
	ExecutorFinish_hook = executor_finish;
	next_process_utility = ProcessUtility_hook ? ProcessUtility_hook : standard_ProcessUtility;
	ProcessUtility_hook = process_utility;
}
