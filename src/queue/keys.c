/*
 * Probing and changing the table error_key.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/rel.h"

#include "common/invalidation.h"
#include "queue/gaps.h"
#include "queue/key_filter.h"
#include "queue/keys.h"

/* The columns of error_key. */
enum
{
	KEY_ENTRY_ID,
	KEY_TABLE_HASH,
	KEY_ROW_HASH,
	KEY_SIGNATURE,
	KEY_MESSAGE_NUMBER,
	KEY_COLUMN_COUNT
};

typedef struct KeyReader
{
	SaQueueScan scan;
	uint64 version;	   /* of the keys that its snapshot shows */
	bool sees_present; /* so gaps hold for it */
} KeyReader;

uint64 sa_keys_version = 1;

static Oid watched_table = InvalidOid;

static int64
awaited_by(int64 row_hash)
{
	switch (row_hash)
	{
		case SA_MARK_TOUCHES:
			return SA_MARK_WHOLE_TABLE;
		case SA_MARK_WHOLE_TABLE:
		case SA_MARK_WAITS:
			return SA_MARK_TOUCHES;
		default:
			return row_hash;
	}
}

int64
sa_table_hash(const char *apply_name, const char *owner, const char *name)
{
	const char *parts[] = {apply_name, owner, name};
	uint64 hash = 0;

	for (size_t i = 0; i < lengthof(parts); i++)
		hash = hash_bytes_extended((const unsigned char *) parts[i], (int) strlen(parts[i]), hash);
	return (int64) hash;
}

static void
note_invalidation(Datum argument, Oid relation)
{
	if (OidIsValid(relation) && relation != watched_table)
		return;
	sa_keys_version++;
	sa_gaps_forget();
}

void
sa_keys_announce_change(void)
{
	CacheInvalidateRelcacheByRelid(sa_private_relation("error_key"));
	note_invalidation(0, InvalidOid);
}

static KeyReader
open_reader(Snapshot snapshot)
{
	KeyReader reader = {.version = sa_keys_version, .sees_present = snapshot == NULL};

	if (!OidIsValid(watched_table))
		sa_watch_relations(note_invalidation);
	watched_table = sa_private_relation("error_key");
	reader.scan = sa_scan_open("error_key", "error_key_by_row", snapshot);
	return reader;
}

static SaQueueKey
current_key(const SaQueueScan *scan)
{
	const Datum *values = scan->slot->tts_values;

	slot_getsomeattrs(scan->slot, KEY_COLUMN_COUNT);
	return (SaQueueKey){DatumGetInt64(values[KEY_ENTRY_ID]), DatumGetInt64(values[KEY_TABLE_HASH]),
						DatumGetInt64(values[KEY_ROW_HASH]), DatumGetInt64(values[KEY_SIGNATURE]),
						DatumGetInt64(values[KEY_MESSAGE_NUMBER])};
}

static SaQueueScan *
seek(KeyReader *reader, SaQueueKey key, int64 after, int64 last)
{
	sa_scan_seek(&reader->scan, SA_EQUALS(1, key.table_hash), SA_EQUALS(2, key.row_hash),
				 SA_ABOVE(3, after), SA_UP_TO(3, last));
	return &reader->scan;
}

/* These two return 0 if no entry in the range has the key. */
static int64
last_holder(KeyReader *reader, SaQueueKey key, int64 after, int64 last)
{
	return after < last && sa_scan_previous(seek(reader, key, after, last))
			   ? current_key(&reader->scan).entry_id
			   : 0;
}

static int64
first_holder(KeyReader *reader, SaQueueKey key, int64 after, int64 last)
{
	return sa_scan_next(seek(reader, key, after, last)) ? current_key(&reader->scan).entry_id : 0;
}

/* Returns the latest entry before `key` that has it, and leaves the reader there; or 0. */
static int64
probe(KeyReader *reader, SaQueueKey key)
{
	SaGap gap = reader->sees_present ? sa_gap_of(key.table_hash, key.row_hash) : (SaGap){0};
	int64 invisible_before = reader->scan.invisible_rows;
	int64 last = key.entry_id - 1;
	int64 found = last_holder(reader, key, gap.last, last);

	if (found == 0)
		found = last_holder(reader, key, 0, Min(gap.after, last));

	bool joins_gap = gap.last != 0 && found <= gap.after && gap.after <= last;

	/* An apply's entries commit in the order of their ids, so none can still come before one. */
	if ((joins_gap || reader->scan.invisible_rows != invisible_before) && reader->sees_present &&
		reader->version == sa_keys_version && key.entry_id != SA_NOT_QUEUED)
		sa_gap_note(key.table_hash, key.row_hash,
					(SaGap){found, joins_gap ? Max(gap.last, last) : last});
	return found;
}

bool
sa_keys_find_earlier(SaQueueKey key, SaQueueKey *earlier, SaKeyBasis **basis)
{
	KeyReader reader = open_reader(NULL);
	bool is_found = probe(&reader, key) != 0;

	if (is_found)
		*earlier = current_key(&reader.scan);
	if (basis)
		*basis = is_found ? sa_keys_basis(&reader.scan) : NULL;
	sa_scan_close(&reader.scan);
	return is_found;
}

int64
sa_keys_find_later(SaQueueKey key)
{
	KeyReader reader = open_reader(NULL);
	int64 found = first_holder(&reader, key, key.entry_id, SA_NOT_QUEUED);

	sa_scan_close(&reader.scan);
	return found;
}

static void
add_holders(KeyReader *reader, SaQueueKey key, int64 after, int64 last, SaIds *holders)
{
	seek(reader, key, after, last);
	while (sa_scan_next(&reader->scan))
		sa_ids_add(holders, current_key(&reader->scan).entry_id);
}

SaIds
sa_keys_holders(SaQueueKey key, Snapshot snapshot)
{
	KeyReader reader = open_reader(snapshot);
	SaIds holders = {0};

	add_holders(&reader, key, 0, SA_NOT_QUEUED, &holders);
	sa_scan_close(&reader.scan);
	sa_ids_sort(&holders);
	return holders;
}

static SaQueueScan
scan_keys(int64 entry_id, int64 message_number, Snapshot snapshot)
{
	SaQueueScan scan = sa_scan_open("error_key", "error_key_by_entry", snapshot);

	if (message_number == SA_ALL_MESSAGES)
		sa_scan_seek(&scan, SA_EQUALS(1, entry_id));
	else
		sa_scan_seek(&scan, SA_EQUALS(1, entry_id), SA_EQUALS(2, message_number));
	return scan;
}

/* With no `tables`, one blocker is enough. */
static SaIds
collect_blockers(int64 entry_id, Snapshot snapshot, SaIds *tables)
{
	KeyReader reader = open_reader(snapshot);
	SaQueueScan own = scan_keys(entry_id, SA_ALL_MESSAGES, reader.scan.snapshot);
	SaIds blockers = {0};
	SaQueueKey key;

	while ((tables || blockers.count == 0) && sa_keys_next(&own, &key))
	{
		key.row_hash = awaited_by(key.row_hash);

		int64 blocker = probe(&reader, key);

		if (blocker != 0)
			sa_ids_add(&blockers, blocker);
		if (blocker != 0 && tables && key.row_hash == SA_MARK_TOUCHES)
			sa_ids_add(tables, key.table_hash);
	}
	sa_scan_close(&own);
	sa_scan_close(&reader.scan);
	sa_ids_sort(&blockers);
	return blockers;
}

int64
sa_keys_find_blocker(int64 entry_id)
{
	/* Another session's edit may have put a key into a gap. */
	AcceptInvalidationMessages();

	SaIds blockers = collect_blockers(entry_id, NULL, NULL);

	return blockers.count > 0 ? blockers.ids[0] : 0;
}

SaIds
sa_keys_blockers(int64 entry_id, Snapshot snapshot, SaIds *tables)
{
	SaIds blockers = collect_blockers(entry_id, snapshot, tables);

	sa_ids_sort(tables);
	return blockers;
}

void
sa_keys_add_waiters(SaQueueKey key, int64 last_id, SaIds *waiters)
{
	KeyReader reader = open_reader(NULL);
	int64 next_holder = first_holder(&reader, key, key.entry_id, last_id);
	bool is_mark = key.row_hash >= 0 && key.row_hash < SA_MARK_COUNT;

	if (!is_mark && next_holder != 0)
		sa_ids_add(waiters, next_holder);
	for (int mark = 0; is_mark && mark < SA_MARK_COUNT; mark++)
	{
		if (awaited_by(mark) == key.row_hash)
			add_holders(&reader, (SaQueueKey){.table_hash = key.table_hash, .row_hash = mark},
						key.entry_id, next_holder != 0 ? next_holder : last_id, waiters);
	}
	sa_scan_close(&reader.scan);
}

SaQueueScan
sa_keys_scan(int64 entry_id, int64 message_number)
{
	return scan_keys(entry_id, message_number, NULL);
}

bool
sa_keys_next(SaQueueScan *scan, SaQueueKey *key)
{
	if (!sa_scan_next(scan))
		return false;
	*key = current_key(scan);
	return true;
}

SaKeyBasis *
sa_keys_basis(const SaQueueScan *scan)
{
	Datum columns = sa_scan_value(scan, "identity_columns");
	Datum *names;
	int count;

	if (columns == 0)
		return NULL;

	SaKeyBasis *basis = palloc0(sizeof(SaKeyBasis));

	namestrcpy(&basis->table.owner, TextDatumGetCString(sa_scan_value(scan, "object_owner")));
	namestrcpy(&basis->table.name, TextDatumGetCString(sa_scan_value(scan, "object_name")));
	deconstruct_array(DatumGetArrayTypeP(columns), TEXTOID, -1, false, TYPALIGN_INT, &names, NULL,
					  &count);
	for (int i = 0; i < count; i++)
		basis->identity_columns = lappend(basis->identity_columns, TextDatumGetCString(names[i]));
	return basis;
}

void
sa_keys_delete(SaQueueScan *scan)
{
	sa_gaps_note_deletion();
	sa_scan_delete(scan);
}

void
sa_keys_delete_entry(int64 entry_id)
{
	sa_gaps_note_deletion();
	sa_scan_delete_all("error_key", "error_key_by_entry", entry_id);
}

SaAppender *
sa_keys_open(void)
{
	return sa_appender_open("error_key", "local_transaction_id", "table_hash", "row_hash",
							"key_signature", "message_number", "object_owner", "object_name",
							"identity_columns");
}

static Datum
text_array(const List *texts)
{
	ArrayBuildState *array = initArrayResult(TEXTOID, CurrentMemoryContext, false);
	const ListCell *cell;

	foreach(cell, texts)
		accumArrayResult(array, CStringGetTextDatum(lfirst(cell)), false, TEXTOID,
						 CurrentMemoryContext);
	return makeArrayResult(array, CurrentMemoryContext);
}

void
sa_keys_add(SaAppender *keys, SaQueueKey key, const SaKeyBasis *basis)
{
	sa_key_filter_add(key.table_hash, key.row_hash);
	sa_appender_add(keys, (Datum[]){Int64GetDatum(key.entry_id), Int64GetDatum(key.table_hash),
									Int64GetDatum(key.row_hash), Int64GetDatum(key.signature),
									Int64GetDatum(key.message_number),
									basis ? CStringGetTextDatum(NameStr(basis->table.owner)) : 0,
									basis ? CStringGetTextDatum(NameStr(basis->table.name)) : 0,
									basis ? text_array(basis->identity_columns) : 0});
}
