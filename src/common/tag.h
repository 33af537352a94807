/*
 * Tags: a label that a session attaches to the changes it makes.
 */
#ifndef SA_TAG_H
#define SA_TAG_H

/* The setting that holds the tag, and the prefix of the logical messages that carry it. */
#define SA_TAG_PREFIX "streams_apply.tag"

#define SA_TAG_MAX_BYTES 2000

extern void sa_tag_init(void);

/*
 * Bracket a write that is no SQL statement, passing the result of the first to the second. An abort
 * ends the write by itself. With no message due they only test and set flags.
 */
extern bool sa_tag_begin_write(void);
extern void sa_tag_end_write(bool is_outermost);

/* The tag that these hex digits spell, or NULL if they are empty or malformed. Never raises. */
extern bytea *sa_tag_parse(const char *hex, Size length);

/* The session's tag. NULL and the empty string both mean none. */
extern bytea *sa_tag_get(void);
extern void sa_tag_set(const bytea *tag);

#endif
