/*
 * Tags: a label that a session attaches to the changes it makes.
 */
#ifndef SA_TAG_H
#define SA_TAG_H

/* The setting that holds the tag, and the prefix of the logical messages that carry it. */
#define SA_TAG_PREFIX "streams_apply.tag"

#define SA_TAG_MAX_BYTES 2000

extern void sa_tag_init(void);

/* Call before writing a row without an SQL statement. One test of a flag when nothing is due. */
extern void sa_tag_sync(void);

/* The tag that these hex digits spell, or NULL if they are empty or malformed. Never raises. */
extern bytea *sa_tag_parse(const char *hex, Size length);

/* The session's tag. NULL and the empty string both mean none. */
extern bytea *sa_tag_get(void);
extern void sa_tag_set(const bytea *tag);

#endif
