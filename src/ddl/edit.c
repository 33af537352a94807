/*
 * The text is edited, and not the parse tree, because a capture in this database must see what ran.
 * Few names in the tree of a utility statement have a position, so this goes by the server's
 * tokens.
 */
#include "postgres.h"

#include "common/keywords.h"
#include "lib/stringinfo.h"
#include "parser/scanner.h"
#include "parser/scansup.h"
#include "utils/builtins.h"

#include "ddl/edit.h"

/* parser/scanner.h promises this number. */
#define IDENTIFIER_TOKEN 258

typedef struct Token
{
	int start;
	int end;
	const char *name; /* if it is an identifier or a keyword */
	const char *word; /* the same with a blank on each side if it is unquoted, as is punctuation */
} Token;

typedef struct Edit
{
	const char *statement;
	const Node *parsed;
	List *tokens;
	StringInfoData result;
	int copied; /* bytes of the statement */
} Edit;

static List *
tokens_of(const char *statement)
{
	core_yy_extra_type extra;
	core_yyscan_t scanner = scanner_init(statement, &extra, &ScanKeywords, ScanKeywordTokens);
	core_YYSTYPE value;
	YYLTYPE start;
	List *tokens = NIL;
	int kind;

	extra.escape_string_warning = false;
	while ((kind = core_yylex(&value, &start, scanner)) != 0)
	{
		/* The scanner keeps a zero byte after the token that it has just read. */
		const char *text = extra.scanbuf + start;
		int length = (int) strlen(text);
		int keyword = ScanKeywordLookup(text, &ScanKeywords);
		Token *token = palloc(sizeof(Token));

		*token = (Token){start, start + length, .word = ""};
		if (kind == IDENTIFIER_TOKEN)
			token->name = value.str;
		else if (keyword >= 0)
			token->name = GetScanKeyword(keyword, &ScanKeywords);
		if (keyword >= 0 || kind < IDENTIFIER_TOKEN)
			token->word = psprintf(" %s ", keyword >= 0 ? token->name : text);
		tokens = lappend(tokens, token);
	}
	scanner_finish(scanner);
	return tokens;
}

static const Token *
token_at(const Edit *edit, int position)
{
	static const Token none = {.word = ""};

	return position >= 0 && position < list_length(edit->tokens) ? list_nth(edit->tokens, position)
																 : &none;
}

/* `words` has a blank before and after each. */
static bool
is_among(const Edit *edit, int position, const char *words)
{
	const char *word = token_at(edit, position)->word;

	return word[0] != '\0' && strstr(words, word) != NULL;
}

static bool
is_name(const Edit *edit, int position, const char *name)
{
	const Token *token = token_at(edit, position);

	return token->name && strcmp(token->name, name) == 0;
}

static void
replace(Edit *edit, int first, int last, const char *text)
{
	appendBinaryStringInfo(&edit->result, edit->statement + edit->copied,
						   token_at(edit, first)->start - edit->copied);
	appendStringInfo(&edit->result, "%s", text);
	edit->copied = token_at(edit, last)->end;
}

/* Whether a bare name here is a relation's, and not that of a column or of anything else. */
static bool
expects_relation(const Edit *edit, int position)
{
	int before = position - 1;

	while (is_among(edit, before, " if not exists only concurrently "))
		before--;
	if (is_among(edit, before, " , "))
		return IsA(edit->parsed, DropStmt) || IsA(edit->parsed, GrantStmt);
	if (is_among(edit, before, " ( "))
		return is_among(edit, before - 1, " inherits ");
	return is_among(edit, before,
					" table index sequence on references of inherit partition like from join ") ||
		   is_among(edit, position + 1, " . ");
}

/* Returns the position of the last token that it has dealt with. */
static int
replace_relation(Edit *edit, int position, const List *replacements)
{
	const ListCell *cell;

	if (is_among(edit, position - 1, " . "))
		return position;
	foreach(cell, replacements)
	{
		const SaNameReplacement *replacement = lfirst(cell);

		if (is_name(edit, position, replacement->owner) && is_among(edit, position + 1, " . ") &&
			is_name(edit, position + 2, replacement->name))
		{
			replace(edit, position, position + 2, replacement->text);
			return position + 2;
		}
	}
	foreach(cell, replacements)
	{
		const SaNameReplacement *replacement = lfirst(cell);

		if (is_name(edit, position, replacement->name) && expects_relation(edit, position))
		{
			replace(edit, position, position, replacement->text);
			break;
		}
	}
	return position;
}

/* Each of these statements has the word right after INDEX, or as its last. */
static bool
needs_transaction_of_its_own(const Edit *edit, int position)
{
	if (IsA(edit->parsed, IndexStmt) || IsA(edit->parsed, DropStmt))
		return is_among(edit, position, " concurrently ") &&
			   is_among(edit, position - 1, " index ");
	return IsA(edit->parsed, AlterTableStmt) &&
		   is_among(edit, position, " concurrently finalize ") &&
		   token_at(edit, position + 1)->end == 0 &&
		   !is_among(edit, position - 1, " partition . ") &&
		   (is_among(edit, position - 3, " detach ") || is_among(edit, position - 5, " detach "));
}

static bool
is_session_user_as_role(const Edit *edit, int position)
{
	return is_among(edit, position, " session_user ") &&
		   (IsA(edit->parsed, GrantStmt) || IsA(edit->parsed, AlterDefaultPrivilegesStmt) ||
			is_among(edit, position - 1, " to authorization for "));
}

char *
sa_edit_ddl(const char *statement, const Node *parsed, const List *replacements,
			const char *session_user)
{
	Edit edit = {statement, parsed, tokens_of(statement)};

	initStringInfo(&edit.result);
	for (int position = 0; position < list_length(edit.tokens); position++)
	{
		if (needs_transaction_of_its_own(&edit, position))
			replace(&edit, position, position, "");
		else if (is_session_user_as_role(&edit, position))
			replace(&edit, position, position, quote_identifier(session_user));
		else
			position = replace_relation(&edit, position, replacements);
	}
	appendStringInfoString(&edit.result, statement + edit.copied);
	return edit.result.data;
}
