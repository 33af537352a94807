/*
 * Keeping the tables error_wait and error_recheck.
 */
#include "postgres.h"

#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "queue/keys.h"
#include "queue/waits.h"

static bool has_news = false;

static SaAppender *
open_waits(void)
{
	return sa_appender_open("error_wait", "local_transaction_id", "blocker_id", "table_hash");
}

static void
add_wait(SaAppender *waits, int64 entry_id, int64 blocker, int64 table_hash)
{
	sa_appender_add(waits, (Datum[]){Int64GetDatum(entry_id), Int64GetDatum(blocker),
									 Int64GetDatum(table_hash)});
}

static SaIds
read_waits(const char *index, int64 id, const char *column)
{
	SaQueueScan scan = sa_scan_open("error_wait", index, NULL);
	SaIds ids = {0};

	sa_scan_seek(&scan, SA_EQUALS(1, id));
	while (sa_scan_next(&scan))
		sa_ids_add(&ids, DatumGetInt64(sa_scan_value(&scan, column)));
	sa_scan_close(&scan);
	sa_ids_sort(&ids);
	return ids;
}

SaIds
sa_waits_blockers(int64 entry_id)
{
	return read_waits("error_wait_by_entry", entry_id, "blocker_id");
}

SaIds
sa_waits_followers(int64 entry_id)
{
	return read_waits("error_wait_by_blocker", entry_id, "local_transaction_id");
}

void
sa_waits_delete(int64 entry_id)
{
	sa_scan_delete_all("error_wait", "error_wait_by_entry", entry_id);
}

void
sa_waits_store(int64 entry_id)
{
	SaIds tables = {0};
	SaIds blockers = sa_keys_blockers(entry_id, NULL, &tables);

	sa_waits_delete(entry_id);

	/* No blocker will lead the worker to a held entry that has none, so the flag must. */
	sa_query("UPDATE streams_apply.error_entry SET waits_are_stored = NOT waits_are_stored"
			 " WHERE local_transaction_id = $1::bigint"
			 "  AND waits_are_stored <> ($2::boolean OR status <> 'HELD')",
			 sa_int64_text(entry_id), blockers.count > 0 ? "true" : "false");
	if (blockers.count == 0)
		return;

	SaAppender *waits = open_waits();

	for (int i = 0; i < blockers.count; i++)
		add_wait(waits, entry_id, blockers.ids[i], 0);
	for (int i = 0; i < tables.count; i++)
		add_wait(waits, entry_id, 0, tables.ids[i]);
	sa_appender_close(waits);
}

void
sa_waits_outdate(int64 entry_id)
{
	sa_query("UPDATE streams_apply.error_entry SET waits_are_stored = false"
			 " WHERE local_transaction_id = $1::bigint AND waits_are_stored",
			 sa_int64_text(entry_id));
	has_news = true;
}

/* Those who wait for this key will wait for its holder before. `added` has the pairs so far. */
static void
hand_on_key(SaQueueKey key, int64 last_follower, SaAppender *waits, HTAB *added)
{
	SaQueueKey earlier;
	SaIds waiters = {0};

	if (!sa_keys_find_earlier(key, &earlier, NULL))
		return;
	sa_keys_add_waiters(key, last_follower, &waiters);
	for (int i = 0; i < waiters.count; i++)
	{
		int64 pair[] = {waiters.ids[i], earlier.entry_id};
		bool is_repeat;

		hash_search(added, pair, HASH_ENTER, &is_repeat);
		if (!is_repeat)
			add_wait(waits, pair[0], pair[1], 0);
	}
}

void
sa_waits_hand_on(int64 entry_id)
{
	SaIds followers = sa_waits_followers(entry_id);

	if (followers.count == 0)
		return;

	MemoryContext key_memory =
		AllocSetContextCreate(CurrentMemoryContext, "queued key", ALLOCSET_DEFAULT_SIZES);
	HASHCTL control = {
		.keysize = sizeof(int64[2]), .entrysize = sizeof(int64[2]), .hcxt = CurrentMemoryContext};
	HTAB *added =
		hash_create("inherited waits", 8, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	SaAppender *waits = open_waits();
	SaQueueScan keys = sa_keys_scan(entry_id, SA_ALL_MESSAGES);
	SaQueueKey previous = {0};
	SaQueueKey key;

	while (sa_keys_next(&keys, &key))
	{
		MemoryContext outer = MemoryContextSwitchTo(key_memory);

		if (key.table_hash != previous.table_hash || key.row_hash != previous.row_hash)
			hand_on_key(key, followers.ids[followers.count - 1], waits, added);
		previous = key;
		MemoryContextSwitchTo(outer);
		MemoryContextReset(key_memory);
	}
	sa_scan_close(&keys);
	sa_appender_close(waits);
	hash_destroy(added);
	MemoryContextDelete(key_memory);
}

void
sa_waits_recheck_followers(const char *apply_name, int64 entry_id)
{
	SaAppender *rechecks = sa_appender_open("error_recheck", "apply_name", "blocker_id");

	sa_appender_add(rechecks, (Datum[]){CStringGetTextDatum(apply_name), Int64GetDatum(entry_id)});
	sa_appender_close(rechecks);
	has_news = true;
}

bool
sa_waits_take_news(void)
{
	bool had_news = has_news;

	has_news = false;
	return had_news;
}
