/*
 * The names that several parts of the extension share, and its own SQLSTATEs.
 */
#ifndef SA_NAMES_H
#define SA_NAMES_H

#define SA_SCHEMA "streams_apply"

/* The origin of a commit that holds retries, by database OID. */
#define SA_RETRY_ORIGIN_FORMAT "streams_apply_%u_retry"

/* In such a commit, a message with this prefix names the origin of the changes that follow. */
#define SA_RETRY_PREFIX "streams_apply.retry"

#define ERRCODE_SA_ROW_MISSING MAKE_SQLSTATE('S', 'A', '0', '0', '1')
#define ERRCODE_SA_ROW_DIFFERS MAKE_SQLSTATE('S', 'A', '0', '0', '2')
#define ERRCODE_SA_HELD MAKE_SQLSTATE('S', 'A', '0', '0', '3')
#define ERRCODE_SA_VALUE_NOT_SENT MAKE_SQLSTATE('S', 'A', '0', '0', '4')
#define ERRCODE_SA_GAP MAKE_SQLSTATE('S', 'A', '0', '0', '5')

#endif
