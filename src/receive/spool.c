/*
 * The spool. A record is wholly in the file or wholly in memory.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "utils/wait_event.h"

#include "receive/spool.h"

#define TAIL_BYTES (4 * 1024 * 1024)
#define WINDOW_BYTES (256 * 1024)

/* What is stored before a record's data. */
typedef struct Header
{
	int length;
	int flags;
	void *subject;
	XLogRecPtr scn;
} Header;

struct SaSpool
{
	StringInfoData tail;
	int64 tail_offset; /* also that of the file's end */
	File file;
	int64 file_offset;	   /* of the file's first byte */
	StringInfoData window; /* the part of the file read last */
	int64 window_offset;
	MemoryContext memory;
	MemoryContextCallback on_free;
};

static void
close_file(void *argument)
{
	SaSpool *spool = argument;

	if (spool->file > 0 && !proc_exit_inprogress)
		FileClose(spool->file);
	spool->file = 0;
}

SaSpool *
sa_spool_create(void)
{
	SaSpool *spool = palloc0(sizeof(SaSpool));

	initStringInfo(&spool->tail);
	initStringInfo(&spool->window);
	spool->memory = CurrentMemoryContext;
	spool->on_free = (MemoryContextCallback){.func = close_file, .arg = spool};
	MemoryContextRegisterResetCallback(spool->memory, &spool->on_free);
	return spool;
}

/* Empties a buffer, and gives back what one huge record made it take. */
static void
clear_buffer(const SaSpool *spool, StringInfo buffer)
{
	resetStringInfo(buffer);
	if (buffer->maxlen > 2 * TAIL_BYTES)
	{
		MemoryContext outer = MemoryContextSwitchTo(spool->memory);

		pfree(buffer->data);
		initStringInfo(buffer);
		MemoryContextSwitchTo(outer);
	}
}

static void
spill(SaSpool *spool)
{
	if (spool->file == 0)
		spool->file = OpenTemporaryFile(true);
	errno = 0;
	if (FileWrite(spool->file, spool->tail.data, spool->tail.len,
				  spool->tail_offset - spool->file_offset,
				  WAIT_EVENT_BUFFILE_WRITE) != spool->tail.len)
	{
		errno = errno != 0 ? errno : ENOSPC;
		ereport(
			ERROR, errcode_for_file_access(),
			errmsg("could not spool a large transaction to \"%s\": %m", FilePathName(spool->file)),
			errhint("Free space in the destination's temporary directory."));
	}
	spool->tail_offset += spool->tail.len;
	clear_buffer(spool, &spool->tail);
}

void
sa_spool_append(SaSpool *spool, const SaSpoolRecord *record)
{
	StringInfo tail = &spool->tail;
	Header header = {record->length, record->flags, record->subject, record->scn};
	int size = (int) sizeof(Header) + record->length;

	if (tail->len > 0 && (int64) tail->len + size >= TAIL_BYTES)
		spill(spool);
	if (size >= tail->maxlen - tail->len)
		enlargeStringInfo(tail, size);
	memcpy(tail->data + tail->len, &header, sizeof(Header));
	memcpy(tail->data + tail->len + sizeof(Header), record->data, record->length);
	tail->len += size;
}

static pg_noinline void
move_window(SaSpool *spool, int64 offset, int length)
{
	StringInfo window = &spool->window;
	int wanted = (int) Min(Max(length, WINDOW_BYTES), spool->tail_offset - offset);

	clear_buffer(spool, window);
	enlargeStringInfo(window, wanted);
	if (FileRead(spool->file, window->data, wanted, offset - spool->file_offset,
				 WAIT_EVENT_BUFFILE_READ) != wanted)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read spool file \"%s\": %m", FilePathName(spool->file)));
	window->len = wanted;
	spool->window_offset = offset;
}

static inline const char *
bytes_at(SaSpool *spool, int64 offset, int length)
{
	if (offset >= spool->tail_offset)
		return spool->tail.data + (offset - spool->tail_offset);
	if (offset < spool->window_offset || offset + length > spool->window_offset + spool->window.len)
		move_window(spool, offset, length);
	return spool->window.data + (offset - spool->window_offset);
}

SaSpoolRecord
sa_spool_read(SaSpool *spool, int64 *offset)
{
	Header header;

	memcpy(&header, bytes_at(spool, *offset, sizeof(Header)), sizeof(Header));

	const char *data = bytes_at(spool, *offset + (int64) sizeof(Header), header.length);

	*offset += (int64) sizeof(Header) + header.length;
	return (SaSpoolRecord){data, header.length, header.flags, header.subject, header.scn};
}

int64
sa_spool_end(const SaSpool *spool)
{
	return spool->tail_offset + spool->tail.len;
}

void
sa_spool_reset(SaSpool *spool)
{
	close_file(spool);
	clear_buffer(spool, &spool->tail);
	clear_buffer(spool, &spool->window);
	spool->tail_offset = spool->file_offset = 0;
}

void
sa_spool_discard_before(SaSpool *spool, int64 offset)
{
	StringInfo tail = &spool->tail;
	int64 discarded = offset - spool->tail_offset;

	/* Moving the rest pays only if it is the smaller part. */
	if (discarded < tail->len / 2)
		return;
	close_file(spool);
	clear_buffer(spool, &spool->window);
	tail->len -= (int) discarded;
	memmove(tail->data, tail->data + discarded, tail->len);
	spool->tail_offset = spool->file_offset = offset;
}
