-- Written by streams_apply 0.1.0 and pg_dump; see test/t/401_update.pl.
SELECT pg_catalog.set_config('search_path', '', false);
COPY public.audit (lcr) FROM stdin;
(a,db1,INSERT,public,orders,public,orders,,730,0/1531D50,0/1531E30,"2026-12-27 06:17:04.808138+00",1,,"{""n"": ""1"", ""id"": ""1""}",,,,)
\.
COPY public.failures (error_number, failure) FROM stdin;
\.
COPY public.notes (id, body) FROM stdin;
1	kind
\.
COPY public.orders (id, n) FROM stdin;
1	1
\.
COPY public.renamed (id, label, site) FROM stdin;
1	one	east
\.
COPY streams_apply.apply (apply_name, publication_names, source_conninfo, source_database, slot_name, origin_name, apply_user, created_by, creator_search_path) FROM stdin;
a	{pub}	dbname='db1' user=postgres	db1	a	streams_apply_16384_0d07941f_a	postgres	postgres	"$user", public
\.
COPY streams_apply.apply_state (apply_name, home, run_id, status, status_change_time, error_number, error_message, applied_scn, source_system, source_timeline, source_is_local, copy_pending, abend_scn, abend_error_number, abend_error_message, skip_scn) FROM stdin;
a	7723863983484365140/16384/16394	a3573ff3-c7d5-41c7-a392-7a271ea2ed14	ENABLED	2026-12-27 06:17:04.708397+00	\N	\N	0/1532248	7723863986969385328	1	f	f	\N	\N	\N	\N
\.
COPY streams_apply.collision_handling (apply_name, object_owner, object_name, enable) FROM stdin;
a	public	notes	t
\.
COPY streams_apply.compared_column (apply_name, object_owner, object_name, operation, column_name, compare) FROM stdin;
	public	renamed	UPDATE	site	f
	public	renamed	DELETE	site	f
\.
COPY streams_apply.conflict_handler (apply_name, object_owner, object_name, conflict_type, method_name, column_list, resolution_column) FROM stdin;
	public	renamed	update_differs	OVERWRITE	{label}	\N
\.
COPY streams_apply.discard (discard_id, apply_name, discard_time, error_number, error_message, error_stack, lcr) FROM stdin;
1	a	2026-12-27 06:17:04.811467+00	23514	new row for relation "notes" violates check constraint "polite"	ERROR 23514: new row for relation "notes" violates check constraint "polite"\nDETAIL: Failing row contains (2, rude).\nCONTEXT: INSERT on table public.notes by apply "a", message 2 of source transaction 733 with commit SCN 0/1532108	(a,db1,INSERT,public,notes,public,notes,,733,0/1532088,0/1532108,"2026-12-27 06:17:04.809064+00",2,,"{""id"": ""2"", ""body"": ""rude""}",,,,)
\.
COPY streams_apply.dml_handler (apply_name, object_owner, object_name, operation_name, error_handler, procedure_owner, procedure_name) FROM stdin;
	public	orders	DEFAULT	f	public	audit
a	public	renamed	DEFAULT	t	public	on_error
\.
COPY streams_apply.error_entry (local_transaction_id, apply_name, status, source_database, source_transaction_id, source_commit_scn, source_commit_time, message_number, message_count, error_number, error_message, error_stack, error_creation_time, retry_count) FROM stdin;
1	a	ERROR	db1	731	0/1531EE0	2026-12-27 06:17:04.808368+00	1	1	23514	new row for relation "orders" violates check constraint "planted"	ERROR 23514: new row for relation "orders" violates check constraint "planted"\nDETAIL: Failing row contains (2, 0).\nCONTEXT: SQL function "audit" statement 2\nINSERT on table public.orders by apply "a", message 1 of source transaction 731 with commit SCN 0/1531EE0	2026-12-27 06:17:04.810674+00	0
2	a	HELD	db1	732	0/1531F60	2026-12-27 06:17:04.808821+00	\N	1	SA003	the transaction waits behind queued transaction 1	ERROR SA003: the transaction waits behind queued transaction 1\nHINT: Execute or delete the entries that blocked_by in streams_apply.dba_apply_error names.	2026-12-27 06:17:04.811035+00	0
\.
COPY streams_apply.error_key (local_transaction_id, table_hash, row_hash, key_signature) FROM stdin;
1	-3630346276620005979	0	234308251034584706
1	-3630346276620005979	-5276853315951437701	234308251034584706
2	-3630346276620005979	0	234308251034584706
2	-3630346276620005979	-5276853315951437701	234308251034584706
\.
COPY streams_apply.error_message (local_transaction_id, message_number, lcr) FROM stdin;
1	1	(a,db1,INSERT,public,orders,public,orders,,731,0/1531E60,0/1531EE0,"2026-12-27 06:17:04.808368+00",1,,"{""n"": ""0"", ""id"": ""2""}",,,,)
2	1	(a,db1,UPDATE,public,orders,public,orders,,732,0/1531F10,0/1531F60,"2026-12-27 06:17:04.808821+00",1,"{""id"": ""2""}","{""n"": ""2"", ""id"": ""2""}",,,,)
\.
COPY streams_apply.error_rule (apply_name, object_owner, object_name, error_number, method, max_retries, delay) FROM stdin;
a	public	notes	23514	DISCARD	3	00:00:01
\.
COPY streams_apply.exceptions_table (apply_name, object_owner, object_name, table_owner, table_name, column_sources) FROM stdin;
a	public	renamed	public	failures	\N
\.
COPY streams_apply.instantiation (apply_name, source_owner, source_name, instantiation_scn) FROM stdin;
a	public	notes	0/10
a	public		0/1
\.
COPY streams_apply.key_columns (apply_name, object_owner, object_name, column_list) FROM stdin;
a	public	notes	{id}
\.
COPY streams_apply.mapping (apply_name, source_owner, source_name, object_owner, object_name, column_map, constants) FROM stdin;
a	public	named	public	renamed	{"name": "label"}	{"site": "east"}
\.
COPY streams_apply.parameter (apply_name, parameter, value) FROM stdin;
a	disable_on_error	false
a	grouptransops	77
\.
COPY streams_apply.stats_journal (entry_id, apply_name, object_owners, object_names, outcomes, counts) FROM stdin;
2	a	{public,public,public,public}	{orders,notes,notes,renamed}	{0,8,0,0}	{1,1,1,1}
\.
COPY streams_apply.table_copy (apply_name, source_owner, source_name, request_id, truncate_first, copy_scn) FROM stdin;
a	public	named	\N	f	0/1531D50
a	public	notes	\N	f	0/1531D50
a	public	orders	\N	f	0/1531D50
\.
SELECT pg_catalog.setval('streams_apply.discard_discard_id_seq', 1, true);
SELECT pg_catalog.setval('streams_apply.error_entry_local_transaction_id_seq', 2, true);
SELECT pg_catalog.setval('streams_apply.stats_journal_entry_id_seq', 2, true);
