/*
 * The extension's name and its own SQLSTATEs.
 */
#ifndef SA_NAMES_H
#define SA_NAMES_H

#define SA_SCHEMA "streams_apply"

#define ERRCODE_SA_ROW_MISSING MAKE_SQLSTATE('S', 'A', '0', '0', '1')
#define ERRCODE_SA_ROW_DIFFERS MAKE_SQLSTATE('S', 'A', '0', '0', '2')
#define ERRCODE_SA_HELD MAKE_SQLSTATE('S', 'A', '0', '0', '3')
#define ERRCODE_SA_VALUE_NOT_SENT MAKE_SQLSTATE('S', 'A', '0', '0', '4')
#define ERRCODE_SA_GAP MAKE_SQLSTATE('S', 'A', '0', '0', '5')

#endif
