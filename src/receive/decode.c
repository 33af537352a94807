/*
 * Decoding pgoutput's relations and rows.
 *
 * When a partition's rows are published through its root, they come with the root's description but
 * hold the partition's replica identity: a root marked FULL can send NULL for a value that was
 * never logged. The partition's own description always comes just before its first row, and tells.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "replication/logicalproto.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "catalog/pg_class.h"
#include "receive/decode.h"
#include "receive/tuple.h"

struct SaSourceTable
{
	SaShape *shape;
	const char *message; /* the Relation message, if it alone made this */
	int message_length;
	bool logs_whole_rows;
	bool has_partition_identity; /* in_identity is that of the partitions that log only a key */
};

typedef struct TableEntry
{
	Oid remote_id;
	SaSourceTable *table;
} TableEntry;

struct SaSourceTables
{
	MemoryContext memory;
	MemoryContext replaced;
	MemoryContext replaced_earlier;
	HTAB *entries;
	const SaSourceTable *just_described;
};

SaSourceTables *
sa_source_tables_create(void)
{
	SaSourceTables *tables = palloc0(sizeof(SaSourceTables));
	HASHCTL control = {
		.keysize = sizeof(Oid), .entrysize = sizeof(TableEntry), .hcxt = CurrentMemoryContext};

	tables->memory = CurrentMemoryContext;
	tables->replaced =
		AllocSetContextCreate(tables->memory, "replaced tables", ALLOCSET_SMALL_SIZES);
	tables->replaced_earlier =
		AllocSetContextCreate(tables->memory, "replaced tables", ALLOCSET_SMALL_SIZES);
	tables->entries =
		hash_create("source tables", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	return tables;
}

/* With no identity yet. */
static SaSourceTable *
make_table(const SaSourceTables *tables, const char *owner, const char *name, int column_count,
		   const char *const *columns)
{
	MemoryContext outer = MemoryContextSwitchTo(
		AllocSetContextCreate(tables->memory, "source table", ALLOCSET_SMALL_SIZES));
	SaSourceTable *table = palloc0(sizeof(SaSourceTable));
	SaShape *shape = sa_shape_make(pstrdup(owner), pstrdup(name), column_count);

	shape->source_owner = shape->owner;
	shape->source_name = shape->name;
	shape->in_identity = palloc0(column_count * sizeof(bool));
	while (shape->column_count < column_count)
	{
		shape->columns[shape->column_count] = pstrdup(columns[shape->column_count]);
		shape->column_count++;
	}
	table->shape = shape;
	MemoryContextSwitchTo(outer);
	return table;
}

static void
add_identity(SaShape *shape, const SaShape *other)
{
	for (int i = 0; i < other->column_count; i++)
	{
		int position = other->in_identity[i] ? sa_shape_find_column(shape, other->columns[i]) : -1;

		if (position >= 0)
			shape->has_identity = shape->in_identity[position] = true;
	}
}

static void
install(SaSourceTables *tables, Oid remote_id, SaSourceTable *table)
{
	bool exists;
	TableEntry *entry = hash_search(tables->entries, &remote_id, HASH_ENTER, &exists);

	if (exists)
		MemoryContextSetParent(entry->table->shape->memory, tables->replaced);
	entry->table = table;
}

void
sa_decode_relation(SaSourceTables *tables, StringInfo message)
{
	const char *text = message->data + message->cursor;
	int length = message->len - message->cursor;
	StringInfoData ahead = *message;
	Oid remote_id = pq_getmsgint(&ahead, sizeof(Oid));
	const TableEntry *earlier = hash_search(tables->entries, &remote_id, HASH_FIND, NULL);

	/* Each chunk of a backlog describes its tables again, and a new shape has no caches. */
	if (earlier && earlier->table->message_length == length &&
		memcmp(earlier->table->message, text, length) == 0)
	{
		tables->just_described = earlier->table;
		return;
	}

	MemoryContext scratch = AllocSetContextCreate(tables->memory, "relation", ALLOCSET_SMALL_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(scratch);
	const LogicalRepRelation *relation = logicalrep_read_rel(message);
	SaSourceTable *table = make_table(tables, relation->nspname, relation->relname, relation->natts,
									  (const char *const *) relation->attnames);

	/* The root comes again before each partition, and the others' identities still hold. */
	if (earlier && earlier->table->has_partition_identity)
	{
		table->has_partition_identity = true;
		add_identity(table->shape, earlier->table->shape);
	}
	else
	{
		table->message = memcpy(MemoryContextAlloc(table->shape->memory, length), text, length);
		table->message_length = length;
		table->logs_whole_rows = relation->replident == REPLICA_IDENTITY_FULL;
		for (int i = -1; (i = bms_next_member(relation->attkeys, i)) >= 0;)
			table->shape->has_identity = table->shape->in_identity[i] = true;
	}
	install(tables, remote_id, table);
	tables->just_described = table;
	MemoryContextSwitchTo(outer);
	MemoryContextDelete(scratch);
}

SaSourceTable *
sa_table_of_truncate(SaSourceTables *tables, Oid remote_id)
{
	const TableEntry *entry = hash_search(tables->entries, &remote_id, HASH_FIND, NULL);

	if (entry == NULL)
		ereport(ERROR, errcode(ERRCODE_PROTOCOL_VIOLATION),
				errmsg("the source sent a change of table %u before describing it", remote_id));
	tables->just_described = NULL;
	return entry->table;
}

SaSourceTable *
sa_table_of_row(SaSourceTables *tables, Oid remote_id)
{
	const SaSourceTable *partition = tables->just_described;
	SaSourceTable *root = sa_table_of_truncate(tables, remote_id);
	const SaShape *shape = root->shape;

	if (partition == NULL || partition == root || partition->logs_whole_rows ||
		!partition->shape->has_identity)
		return root;

	SaSourceTable *table =
		make_table(tables, shape->owner, shape->name, shape->column_count, shape->columns);

	table->has_partition_identity = true;
	if (root->has_partition_identity)
		add_identity(table->shape, shape);
	add_identity(table->shape, partition->shape);
	install(tables, remote_id, table);
	return table;
}

void
sa_age_replaced_tables(SaSourceTables *tables)
{
	MemoryContext emptied = tables->replaced_earlier;

	MemoryContextDeleteChildren(emptied);
	tables->replaced_earlier = tables->replaced;
	tables->replaced = emptied;
}

/* Where only a key was logged, the other columns come as NULL. */
static SaValue *
read_old_values(const SaSourceTable *table, StringInfo message)
{
	const SaShape *shape = table->shape;
	SaValue *values = sa_read_tuple(message, shape);
	bool is_whole = table->logs_whole_rows || !shape->has_identity;
	bool has_value = false;

	for (int i = 0; i < shape->column_count && !is_whole; i++)
	{
		has_value |= values[i].state == SA_PRESENT;
		is_whole = values[i].state == SA_PRESENT && !shape->in_identity[i];
	}
	/* A key is never NULL, so this row comes from a partition that logs whole rows. */
	is_whole |= !has_value && table->has_partition_identity;
	for (int i = 0; i < shape->column_count; i++)
	{
		if (values[i].state == SA_UNSENT || (values[i].state == SA_NULL && !is_whole))
			values[i].state = SA_ABSENT;
	}
	return values;
}

static SaValue *
unchanged_identity(const SaShape *shape, const SaValue *new_values)
{
	SaValue *values = palloc0(shape->column_count * sizeof(SaValue));

	for (int i = 0; i < shape->column_count; i++)
	{
		if (shape->in_identity[i] && SA_IS_KNOWN(new_values[i].state))
			values[i] = new_values[i];
	}
	return values;
}

static void
decode_update(const SaSourceTable *table, StringInfo message, SaChange *change)
{
	SaValue *old_values = sa_next_tuple_is_old(message) ? read_old_values(table, message) : NULL;

	change->new_values = sa_read_tuple(message, table->shape);
	change->old_values =
		old_values ? old_values : unchanged_identity(table->shape, change->new_values);
	for (int i = 0; i < table->shape->column_count; i++)
	{
		if (change->new_values[i].state == SA_UNSENT && change->old_values[i].state == SA_PRESENT)
			change->new_values[i] = change->old_values[i];
	}
}

bool
sa_is_row_message(int kind)
{
	return kind == LOGICAL_REP_MSG_INSERT || kind == LOGICAL_REP_MSG_UPDATE ||
		   kind == LOGICAL_REP_MSG_DELETE;
}

void
sa_decode_change(const SaSourceTable *table, int kind, StringInfo message, SaChange *change)
{
	change->shape = table->shape;
	if (kind != LOGICAL_REP_MSG_TRUNCATE)
		(void) pq_getmsgint(message, sizeof(Oid));
	switch (kind)
	{
		case LOGICAL_REP_MSG_INSERT:
			change->command = SA_INSERT;
			change->new_values = sa_read_tuple(message, table->shape);
			break;
		case LOGICAL_REP_MSG_UPDATE:
			change->command = SA_UPDATE;
			decode_update(table, message, change);
			break;
		case LOGICAL_REP_MSG_DELETE:
			change->command = SA_DELETE;
			change->old_values = read_old_values(table, message);
			break;
		default:
			change->command = SA_TRUNCATE;
	}
}
