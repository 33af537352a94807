/*
 * pg_dump as a child process. No shell is involved, and the password goes by the environment.
 */
#include "postgres.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/timestamp.h"

#include "common/wait.h"
#include "copy/dump.h"

#define POLL_MS 100
#define PING_MS 5000

extern char **environ;

typedef struct Pipe
{
	int ends[2]; /* -1 once closed */
	StringInfoData text;
} Pipe;

typedef struct Child
{
	pid_t pid; /* 0 unless it has been started and not yet reaped */
	Pipe output;
	Pipe messages;
} Child;

static char **
terminated_array(const List *strings)
{
	char **array = palloc0((list_length(strings) + 1) * sizeof(char *));

	for (int i = 0; i < list_length(strings); i++)
		array[i] = list_nth(strings, i);
	return array;
}

static List *
command_line(const char *conninfo, const List *arguments)
{
	char *directory = pstrdup(my_exec_path);

	get_parent_directory(directory);

	List *words = list_make5(psprintf("%s/pg_dump", directory), "--schema-only", "--no-password",
							 "--no-publications", "--no-subscriptions");

	words = lappend(words, "--exclude-schema=streams_apply|streams_apply_(capture|fence)*");
	words = lappend(words, psprintf("--encoding=%s", GetDatabaseEncodingName()));
	words = lappend(words, psprintf("--dbname=%s", conninfo));
	return list_concat(words, arguments);
}

static List *
environment_with(const char *password)
{
	List *variables = NIL;

	if (password != NULL)
		variables = list_make1(psprintf("PGPASSWORD=%s", password));
	for (char **variable = environ; *variable != NULL; variable++)
	{
		if (password == NULL || strncmp(*variable, "PGPASSWORD=", strlen("PGPASSWORD=")) != 0)
			variables = lappend(variables, *variable);
	}
	return variables;
}

static void
open_pipe(Pipe *channel)
{
	if (pipe(channel->ends) != 0 || !pg_set_noblock(channel->ends[0]))
		ereport(ERROR, errcode_for_file_access(), errmsg("could not create a pipe: %m"));
	initStringInfo(&channel->text);
}

static void
close_end(Pipe *channel, int end)
{
	if (channel->ends[end] >= 0)
		close(channel->ends[end]);
	channel->ends[end] = -1;
}

static void
start(Child *child, const List *words, const List *variables)
{
	char **argv = terminated_array(words);
	char **envp = terminated_array(variables);
	posix_spawn_file_actions_t actions;

	open_pipe(&child->output);
	open_pipe(&child->messages);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, child->output.ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, child->messages.ends[1], STDERR_FILENO);
	posix_spawn_file_actions_addclose(&actions, child->output.ends[0]);
	posix_spawn_file_actions_addclose(&actions, child->messages.ends[0]);

	int failure = posix_spawn(&child->pid, argv[0], &actions, NULL, argv, envp);

	posix_spawn_file_actions_destroy(&actions);
	close_end(&child->output, 1);
	close_end(&child->messages, 1);
	if (failure == 0)
		return;
	child->pid = 0;
	errno = failure;
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_FILE), errmsg("could not run \"%s\": %m", argv[0]),
			errhint("Install PostgreSQL's client programs beside this server."));
}

static void
read_available(Pipe *channel)
{
	while (channel->ends[0] >= 0)
	{
		char buffer[8192];
		ssize_t length = read(channel->ends[0], buffer, sizeof(buffer));

		if (length < 0 && (errno == EAGAIN || errno == EINTR))
			return;
		if (length < 0)
			ereport(ERROR, errcode_for_file_access(), errmsg("could not read from pg_dump: %m"));
		if (length == 0)
			close_end(channel, 0);
		appendBinaryStringInfo(&channel->text, buffer, (int) length);
	}
}

/* pg_dump would wait for ever on a source that has gone silent, so our own connection watches. */
static int
await_exit(Child *child, SaConnection *connection)
{
	TimestampTz pinged_at = GetCurrentTimestamp();
	int status;

	while (child->output.ends[0] >= 0 || child->messages.ends[0] >= 0)
	{
		sa_wait(child->output.ends[0] >= 0 ? child->output.ends[0] : child->messages.ends[0],
				POLL_MS, SA_WAIT_RECEIVE);
		read_available(&child->output);
		read_available(&child->messages);
		if (TimestampDifferenceExceeds(pinged_at, GetCurrentTimestamp(), PING_MS))
		{
			sa_source_command(connection, "SELECT");
			pinged_at = GetCurrentTimestamp();
		}
	}
	while (waitpid(child->pid, &status, 0) < 0)
	{
		if (errno != EINTR)
			elog(ERROR, "could not wait for pg_dump: %m");
	}
	child->pid = 0;
	return status;
}

static void
clean_up(int code, Datum argument)
{
	Child *child = (Child *) DatumGetPointer(argument);

	for (int end = 0; end < 2; end++)
	{
		close_end(&child->output, end);
		close_end(&child->messages, end);
	}
	if (child->pid != 0 && kill(child->pid, SIGKILL) == 0)
		(void) waitpid(child->pid, NULL, 0);
}

/* The messages are in the encoding of the server's locale, which need not be the database's. */
pg_noreturn static void
raise_failure(const StringInfoData *messages, int status)
{
	int length = pg_encoding_verifymbstr(GetDatabaseEncoding(), messages->data, messages->len);
	char *text = pchomp(pnstrdup(messages->data, length));
	size_t first_line = strcspn(text, "\n");

	ereport(ERROR, errcode(ERRCODE_SYSTEM_ERROR),
			errmsg("could not read the source's definitions: %s",
				   length > 0 ? pnstrdup(text, first_line) : wait_result_to_str(status)),
			text[first_line] != '\0' ? errdetail("%s", text + first_line + 1) : 0,
			errhint("pg_dump connects as the apply does, and that role must be able to read each "
					"table that it dumps."));
}

char *
sa_dump(SaConnection *connection, const List *arguments)
{
	Child *child = palloc(sizeof(Child));
	const char *password;
	const char *conninfo = sa_conninfo_for_program(connection, &password);
	volatile int status = 0;

	*child = (Child){.output.ends = {-1, -1}, .messages.ends = {-1, -1}};
	PG_ENSURE_ERROR_CLEANUP(clean_up, PointerGetDatum(child));
	{
		start(child, command_line(conninfo, arguments), environment_with(password));
		status = await_exit(child, connection);
	}
	PG_END_ENSURE_ERROR_CLEANUP(clean_up, PointerGetDatum(child));

	if (status != 0)
	{
		/* If the source has gone away, this raises the passing fault that it is. */
		sa_source_command(connection, "SELECT");
		raise_failure(&child->messages.text, status);
	}
	return child->output.text.data;
}
