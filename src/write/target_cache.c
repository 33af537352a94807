/*
 * The cache of targets.
 *
 * Everything that an open target holds belongs to a resource owner of its own, directly under the
 * transaction's. Closing it releases that owner wholesale, which is safe whatever state an error
 * has left its scans and slots in. Only the table's lock is the transaction's own.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "commands/trigger.h"
#include "storage/lmgr.h"
#include "utils/hsearch.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "common/invalidation.h"
#include "write/lock_room.h"
#include "write/target_cache.h"

/* All targets of one relation. */
typedef struct CacheEntry
{
	Oid relation;
	List *targets;
} CacheEntry;

void (*sa_target_open_hook)(Oid table);
uint64 sa_target_cache_version = 1;
uint64 sa_partitioning_version;
uint64 sa_built_target_count;

static MemoryContext cache_memory;
static HTAB *cache;
static dlist_head open_targets = DLIST_STATIC_INIT(open_targets);
static dlist_head used_targets = DLIST_STATIC_INIT(used_targets); /* the latest first */
static int open_count;
static uint64 last_serial;
static bool has_invalid_targets;
static List *watched_defaults; /* see watch_inherited_bounds */

static void
invalidate_entry(const CacheEntry *entry)
{
	ListCell *cell;

	foreach(cell, entry->targets)
		((SaTarget *) lfirst(cell))->is_valid = false;
	has_invalid_targets = true;
	sa_target_cache_version++;
}

static void
invalidate_all(Datum argument, int cache_id, uint32 hash)
{
	HASH_SEQ_STATUS scan;
	const CacheEntry *entry;

	if (cache == NULL)
		return;
	hash_seq_init(&scan, cache);
	while ((entry = hash_seq_search(&scan)) != NULL)
		invalidate_entry(entry);
}

static void
invalidate_relation(Datum argument, Oid relation)
{
	if (!OidIsValid(relation) || list_member_oid(watched_defaults, relation))
	{
		invalidate_all(argument, 0, 0);
		sa_partitioning_version++;
		return;
	}

	const CacheEntry *entry = cache ? hash_search(cache, &relation, HASH_FIND, NULL) : NULL;

	if (entry == NULL || entry->targets == NIL)
		return;
	invalidate_entry(entry);
	if (((SaTarget *) linitial(entry->targets))->kind == RELKIND_PARTITIONED_TABLE)
		sa_partitioning_version++;
}

/*
 * The bounds of a default partition change whenever a sibling comes or goes. The server then
 * invalidates that partition, but not those below it, whose cached constraints include its bounds.
 * So we watch it for them, and have the server read their constraints anew.
 */
static void
watch_inherited_bounds(Relation partition)
{
	List *ancestors = get_partition_ancestors(RelationGetRelid(partition));
	bool is_below_default = false;
	ListCell *cell;

	for (int i = 0; i + 1 < list_length(ancestors); i++)
	{
		Oid ancestor = list_nth_oid(ancestors, i);

		if (get_default_partition_oid(list_nth_oid(ancestors, i + 1)) != ancestor)
			continue;

		MemoryContext outer = MemoryContextSwitchTo(cache_memory);

		watched_defaults = list_append_unique_oid(watched_defaults, ancestor);
		MemoryContextSwitchTo(outer);
		is_below_default = true;
	}
	if (!is_below_default)
		return;
	foreach(cell, ancestors)
		RelationCacheInvalidateEntry(lfirst_oid(cell));
	RelationCacheInvalidateEntry(RelationGetRelid(partition));
}

void
sa_target_cache_init(void)
{
	/* Compiled expressions, domain constraints, names and privileges rest on these. */
	static const int catalogs[] = {PROCOID, TYPEOID,		CONSTROID,	NAMESPACEOID,
								   AUTHOID, AUTHMEMROLEMEM, DATABASEOID};

	sa_watch_relations(invalidate_relation);
	for (size_t i = 0; i < lengthof(catalogs); i++)
		CacheRegisterSyscacheCallback(catalogs[i], invalidate_all, 0);
}

static CacheEntry *
cache_entry(Oid relation)
{
	bool exists;

	if (cache == NULL)
	{
		cache_memory =
			AllocSetContextCreate(TopMemoryContext, "apply targets", ALLOCSET_SMALL_SIZES);

		HASHCTL control = {
			.keysize = sizeof(Oid), .entrysize = sizeof(CacheEntry), .hcxt = cache_memory};

		cache = hash_create("apply targets", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}

	CacheEntry *entry = hash_search(cache, &relation, HASH_ENTER, &exists);

	if (!exists)
		entry->targets = NIL;
	return entry;
}

static void
uncache(SaTarget *target)
{
	if (!target->is_cached)
		return;

	CacheEntry *entry = cache_entry(target->id.relation);

	entry->targets = list_delete_ptr(entry->targets, target);
	if (entry->targets == NIL)
		hash_search(cache, &target->id.relation, HASH_REMOVE, NULL);
	target->is_cached = false;
	target->is_valid = false;
	sa_target_cache_version++;
}

static void
close_target(SaTarget *target)
{
	if (target->resources)
	{
		/* As in an abort, so that everything goes without complaint. */
		ResourceOwnerRelease(target->resources, RESOURCE_RELEASE_BEFORE_LOCKS, false, false);
		ResourceOwnerRelease(target->resources, RESOURCE_RELEASE_LOCKS, false, false);
		ResourceOwnerRelease(target->resources, RESOURCE_RELEASE_AFTER_LOCKS, false, false);
		ResourceOwnerDelete(target->resources);
		MemoryContextReset(target->open_memory);
		dlist_delete(&target->open_link);
		open_count--;
		target->resources = NULL;
		target->relation = NULL;
	}
	if (!target->is_valid)
	{
		uncache(target);
		MemoryContextDelete(target->memory);
	}
}

/* Taking the lock accepts invalidations, so the target may be invalid afterwards. */
static void
open_target(SaTarget *target)
{
	ResourceOwner outer = CurrentResourceOwner;

	target->resources = ResourceOwnerCreate(TopTransactionResourceOwner, "apply target");
	target->opened_in = GetCurrentSubTransactionId();
	target->open_serial = ++last_serial;
	dlist_push_head(&open_targets, &target->open_link);
	open_count++;

	CurrentResourceOwner = TopTransactionResourceOwner;
	LockRelationOid(target->id.relation, RowExclusiveLock);
	CurrentResourceOwner = target->resources;
	target->relation = try_relation_open(target->id.relation, NoLock);
	CurrentResourceOwner = outer;
	if (target->relation == NULL)
		target->is_valid = false;
	target->has_locked_indexes = false;
	sa_note_locks_taken(1);
	if (sa_target_open_hook && target->relation)
		sa_target_open_hook(target->id.relation);
}

void
sa_note_indexes_locked(SaTarget *target)
{
	if (!target->has_locked_indexes)
		sa_note_locks_taken(target->index_count);
	target->has_locked_indexes = true;
}

void
sa_target_use(uint64 use, SaTarget *target)
{
	target->use = use;
	target->used_in = GetCurrentSubTransactionId();
	dlist_push_head(&used_targets, &target->use_link);
}

static void
stop_using(SaTarget *target)
{
	dlist_delete(&target->use_link);
	target->use = 0;
}

bool
sa_target_reacquire(uint64 use, SaTarget *target)
{
	if (target->use != 0)
		return target->use == use;
	if (target->is_valid && target->relation == NULL)
		open_target(target);
	if (!target->is_valid || target->replication_role != SessionReplicationRole)
		return false;
	sa_target_use(use, target);
	return true;
}

static SaTarget *
build_target(uint64 use, SaTargetId id)
{
	MemoryContext memory =
		AllocSetContextCreate(TopMemoryContext, "apply target", ALLOCSET_SMALL_SIZES);
	MemoryContext outer = MemoryContextSwitchTo(memory);
	SaTarget *target = palloc(sizeof(SaTarget));

	*target = (SaTarget){
		.id = id,
		.serial = ++last_serial,
		.memory = memory,
		.open_memory = AllocSetContextCreate(memory, "open apply target", ALLOCSET_SMALL_SIZES),
	};
	sa_built_target_count++;
	sa_target_use(use, target);
	open_target(target);
	if (target->relation != NULL)
	{
		CacheEntry *entry = cache_entry(id.relation);

		/* From here on an invalidation finds it. */
		MemoryContextSwitchTo(cache_memory);
		entry->targets = lappend(entry->targets, target);
		target->is_cached = true;
		target->is_valid = true;
		MemoryContextSwitchTo(memory);
		if (target->relation->rd_rel->relispartition)
			watch_inherited_bounds(target->relation);
		sa_target_describe(target, target->relation);
	}
	MemoryContextSwitchTo(outer);
	return target->relation ? target : NULL;
}

static SaTarget *
find_cached(SaTargetId id)
{
	const CacheEntry *entry = cache ? hash_search(cache, &id.relation, HASH_FIND, NULL) : NULL;
	ListCell *cell;

	foreach(cell, entry ? entry->targets : NIL)
	{
		SaTarget *target = lfirst(cell);

		if (target->id.invoker == id.invoker && target->id.via_parent == id.via_parent &&
			target->id.is_default_write == id.is_default_write)
			return target;
	}
	return NULL;
}

SaTarget *
sa_target_acquire(uint64 use, SaTargetId id)
{
	SaTarget *target = find_cached(id);

	if (target && sa_target_reacquire(use, target))
		return target;
	if (target)
	{
		uncache(target);
		if (target->use == 0 && !target->has_buffered_rows)
			close_target(target);
	}
	return build_target(use, id);
}

SaTarget *
sa_target_if_open(SaTargetId id)
{
	SaTarget *target = find_cached(id);

	return target && target->is_valid && target->relation ? target : NULL;
}

uint64
sa_use_begin(void)
{
	/* A source transaction cannot be split, but it can let go of the indexes that it has used. */
	if (sa_locks_run_short())
		sa_close_idle_targets();
	return ++last_serial;
}

void
sa_use_end(uint64 use)
{
	while (!dlist_is_empty(&used_targets))
	{
		SaTarget *target = dlist_head_element(SaTarget, use_link, &used_targets);

		if (target->use != use)
			break;
		stop_using(target);
		if (!target->is_valid && !target->has_buffered_rows)
			close_target(target);
	}
}

int
sa_open_target_count(void)
{
	return open_count;
}

/* Frees the targets of dropped tables, which nobody would ask for again. */
static void
free_invalid_targets(void)
{
	HASH_SEQ_STATUS scan;
	const CacheEntry *entry;
	List *invalid = NIL;
	ListCell *cell;

	has_invalid_targets = false;
	hash_seq_init(&scan, cache);
	while ((entry = hash_seq_search(&scan)) != NULL)
	{
		foreach(cell, entry->targets)
		{
			SaTarget *target = lfirst(cell);

			if (!target->is_valid && target->resources == NULL)
				invalid = lappend(invalid, target);
		}
	}
	foreach(cell, invalid)
		close_target(lfirst(cell));
	list_free(invalid);
}

void
sa_close_idle_targets(void)
{
	dlist_mutable_iter iterator;

	dlist_foreach_modify(iterator, &open_targets)
	{
		SaTarget *target = dlist_container(SaTarget, open_link, iterator.cur);

		if (target->use == 0 && !target->has_buffered_rows)
			close_target(target);
	}
	if (has_invalid_targets)
		free_invalid_targets();
}

void
sa_abort_targets(SubTransactionId aborted)
{
	dlist_mutable_iter iterator;

	dlist_foreach_modify(iterator, &open_targets)
	{
		SaTarget *target = dlist_container(SaTarget, open_link, iterator.cur);
		bool was_interrupted = target->use != 0 && target->used_in >= aborted;

		if (was_interrupted)
		{
			stop_using(target);
			target->is_valid = false;
		}
		if (was_interrupted || target->opened_in >= aborted)
			close_target(target);
	}
}
