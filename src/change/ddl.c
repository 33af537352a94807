/*
 * Reading stored DDL.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "utils/builtins.h"
#include "utils/pg_lsn.h"

#include "change/ddl.h"
#include "change/lcr.h"
#include "common/compat.h"

static char *
text_or(const SaLcrFields *fields, SaLcrField field, char *otherwise)
{
	return fields->nulls[field] ? otherwise : TextDatumGetCString(fields->values[field]);
}

void
sa_change_from_stored_lcr(Datum lcr, SaChange *change)
{
	SaLcrFields fields;

	lcr = PointerGetDatum(DatumGetHeapTupleHeader(lcr));
	sa_lcr_deform(lcr, &fields);
	if (strcmp(text_or(&fields, SA_LCR_COMMAND_TYPE, ""), sa_command_name(SA_DDL)) != 0)
	{
		sa_change_from_lcr(lcr, change);
		return;
	}

	SaTransaction *transaction = palloc(sizeof(SaTransaction));
	Jsonb *description = DatumGetJsonbP(fields.values[SA_LCR_EXTRA_ATTRIBUTES]);

	*transaction = (SaTransaction){
		.apply_name = text_or(&fields, SA_LCR_APPLY_NAME, NULL),
		.id = DatumGetInt64(fields.values[SA_LCR_TRANSACTION_ID]),
		.commit_scn = DatumGetLSN(fields.values[SA_LCR_COMMIT_SCN]),
		.kind = SA_QUEUED_TRANSACTION,
	};
	*change = (SaChange){
		.command = SA_DDL,
		.shape = sa_shape_make(text_or(&fields, SA_LCR_OBJECT_OWNER, ""),
							   text_or(&fields, SA_LCR_OBJECT_NAME, ""), 0),
		.transaction = transaction,
		.message_number = DatumGetInt64(fields.values[SA_LCR_MESSAGE_NUMBER]),
		.ddl = JsonbToCString(NULL, &description->root, (int) VARSIZE(description)),
		.lcr = lcr,
	};
}

static char *
string_at(JsonbContainer *array, int position)
{
	const JsonbValue *item = getIthJsonbValueFromContainer(array, position);

	return pnstrdup(item->val.string.val, item->val.string.len);
}

List *
sa_ddl_tables(const SaChange *change)
{
	Assert(change->command == SA_DDL);

	Jsonb *description =
		DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(change->ddl)));
	const JsonbValue *touches =
		getKeyJsonValueFromContainer(&description->root, "touches", strlen("touches"), NULL);
	List *tables = NIL;

	for (uint32 i = 0; touches && i < JsonContainerSize(touches->val.binary.data); i++)
	{
		JsonbContainer *name =
			getIthJsonbValueFromContainer(touches->val.binary.data, i)->val.binary.data;

		tables = lappend(tables, sa_shape_make(string_at(name, 0), string_at(name, 1), 0));
	}
	return tables;
}

static SaChange *
stand_in(const SaChange *ddl, SaCommand command, SaShape *shape)
{
	SaChange *change = palloc(sizeof(SaChange));

	*change = (SaChange){.command = command, .shape = shape, .transaction = ddl->transaction};
	return change;
}

/* DDL on a table has a row of its own there, and DDL on anything else takes the whole. */
static SaChange *
change_of_schema(const SaChange *ddl)
{
	SaShape *shape = sa_shape_make("", "", 1);
	const char *key = psprintf(UINT64_FORMAT, ddl->transaction->commit_scn);

	shape->columns[shape->column_count++] = "commit_scn";
	shape->in_identity = palloc(sizeof(bool));
	shape->has_identity = shape->in_identity[0] = true;
	if (ddl->shape->name[0] == '\0')
		return stand_in(ddl, SA_TRUNCATE, shape);

	SaChange *insert = stand_in(ddl, SA_INSERT, shape);

	insert->new_values = palloc(sizeof(SaValue));
	insert->new_values[0] = (SaValue){key, (int) strlen(key), SA_PRESENT};
	return insert;
}

List *
sa_ddl_stand_ins(const SaChange *change)
{
	List *tables = sa_ddl_tables(change);
	List *stand_ins = list_make1(change_of_schema(change));
	ListCell *cell;

	foreach(cell, tables)
		stand_ins = lappend(stand_ins, stand_in(change, SA_TRUNCATE, lfirst(cell)));
	return stand_ins;
}
