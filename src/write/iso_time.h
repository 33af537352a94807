/*
 * A short cut past the server's parser of dates and times, which costs a tenth of a plain insert.
 */
#ifndef SA_ISO_TIME_H
#define SA_ISO_TIME_H

/*
 * Gives what that input function would, if it is that of date, timestamp or timestamptz and the
 * text has the one form in which a source sends ordinary values. Otherwise returns false.
 */
extern bool sa_read_iso_time(Oid input_function, int32 typmod, const char *text, Datum *value);

#endif
