/*
 * DDL is rare, so sql/api/49_ddl_2_route.sql does the work.
 */
#include "postgres.h"

#include "catalog/access.h"
#include "mapping/route_ddl.h"

bool
sa_route_ddl(const SaSettings *settings, XLogRecPtr commit_scn, SaChange *change)
{
	char **routed = linitial(
		sa_query("SELECT * FROM streams_apply._route_ddl($1, $2::jsonb, $3::pg_lsn, $4)",
				 settings->apply_name, change->ddl, sa_lsn_text(commit_scn), change->origin));

	if (routed[0] == NULL)
		return false;
	change->ddl = routed[0];
	change->shape = sa_shape_make(routed[1], routed[2], 0);
	change->shape->source_owner = routed[3];
	change->shape->source_name = routed[4];
	return true;
}
