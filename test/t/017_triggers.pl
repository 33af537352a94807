# Triggers and constraints at the destination: when they act, and as whom.
use strict;
use warnings FATAL => 'all';

use StreamsApply::Story;
use Test::More;

start_servers();

my $note = q{
	CREATE TABLE fired (n serial, what text);
	GRANT ALL ON fired, fired_n_seq TO PUBLIC;
	CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
		INSERT INTO public.fired (what) VALUES (TG_NAME || ' ' || current_user);
		RETURN coalesce(NEW, OLD);
	END$$};
my $fired = q{SELECT what FROM fired ORDER BY n};

story 'suppresstriggers, switched while running' => sub {
	both q{CREATE TABLE hive (id int PRIMARY KEY); CREATE TABLE bee (id int PRIMARY KEY, hive int)};
	destination $note, q{ALTER TABLE bee ADD FOREIGN KEY (hive) REFERENCES hive},
	  (map { qq{CREATE TRIGGER "$_" AFTER INSERT ON hive FOR EACH ROW EXECUTE FUNCTION note()} } qw(always plain replica)),
	  q{ALTER TABLE hive ENABLE ALWAYS TRIGGER always, ENABLE REPLICA TRIGGER replica};
	create();
	start();
	source q{INSERT INTO hive VALUES (1); INSERT INTO bee VALUES (1, 99)};
	sync();
	call q{set_parameter('a', 'suppresstriggers', 'N')};
	source q{INSERT INTO hive VALUES (2); INSERT INTO bee VALUES (2, 99)};
	aborted '23503';
	rows $fired, [ map { "$_ postgres" } qw(always replica always plain) ], 'ordinary triggers act only when it is off';
	is retry(), 'f', 'on a retry too';
	call q{set_parameter('a', 'suppresstriggers', NULL)};
	is retry(), 't', 'as do foreign keys';
};

story_both_ways 'a trigger edits and vetoes' => sub {
	both q{CREATE TABLE hive (id int PRIMARY KEY, site text); INSERT INTO hive VALUES (1, 'keep'), (2, 'keep')};
	destination $note, q{
		CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
			IF 'keep' IN (OLD.site, NEW.site) THEN RETURN NULL; END IF;
			NEW.site := upper(NEW.site);
			RETURN NEW;
		END$$;
		CREATE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE ON hive FOR EACH ROW EXECUTE FUNCTION guard();
		CREATE TRIGGER moved AFTER UPDATE OF site ON hive FOR EACH ROW EXECUTE FUNCTION note();
		ALTER TABLE hive ENABLE REPLICA TRIGGER guard, ENABLE REPLICA TRIGGER moved};
	create(@_);
	start();
	source q{INSERT INTO hive VALUES (3, 'keep'), (4, 'roof'); UPDATE hive SET site = 'lawn' WHERE id IN (1, 4);
		DELETE FROM hive WHERE id = 2};
	sync();
	is queue(), '', 'a veto is not a missing row';
	rows q{TABLE hive ORDER BY id}, [ '1|keep', '2|keep', '4|LAWN' ], 'the rows';
	rows $fired, 'moved postgres', 'a column trigger fires';
};

story 'a trigger that catches an error does not upset the position' => sub {
	both q{CREATE TABLE hive (id int)};
	destination q{
		CREATE TABLE once (id int PRIMARY KEY);
		CREATE FUNCTION try() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
			INSERT INTO public.once VALUES (1); RETURN NEW;
			EXCEPTION WHEN unique_violation THEN RETURN NEW; END$$;
		CREATE TRIGGER try BEFORE INSERT ON hive FOR EACH ROW EXECUTE FUNCTION try();
		ALTER TABLE hive ENABLE ALWAYS TRIGGER try};
	create();
	for my $id (1 .. 3)
	{
		start();
		source qq{INSERT INTO hive VALUES ($id)};
		sync();
		stop();
	}
	same 'hive';
};

# Two tables with different owners, each with a deferred trigger that notes its role.
sub deferred_triggers
{
	my (@parameters) = @_;
	both q{CREATE TABLE hive (id int PRIMARY KEY); CREATE TABLE bee (id int PRIMARY KEY)};
	destination $note, map {
		qq{CREATE ROLE ${_}_owner; ALTER TABLE $_ OWNER TO ${_}_owner;
		CREATE CONSTRAINT TRIGGER $_ AFTER INSERT ON $_ INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()}
	} qw(hive bee);
	create(suppresstriggers => 'N', @parameters);
	return;
}

my $mixed = q{BEGIN; INSERT INTO hive VALUES (1); INSERT INTO bee VALUES (1); INSERT INTO hive VALUES (2); COMMIT};
my @as_owners = ('bee bee_owner', 'hive hive_owner', 'hive hive_owner');

story_both_ways 'deferred triggers run as the owners of their tables' => sub {
	deferred_triggers(@_);
	start();
	source $mixed;
	sync();
	rows q{SELECT what FROM fired ORDER BY 1}, \@as_owners, 'in the worker';
	destination q{TRUNCATE fired; INSERT INTO hive VALUES (4); TRUNCATE fired};
	source $mixed =~ s/\((\d)\)/($1 + 2)/gr;
	aborted '23505';
	destination q{DELETE FROM hive WHERE id = 4};
	is retry(), 't', 'retried by a superuser';
	rows q{SELECT what FROM fired ORDER BY 1}, \@as_owners, 'and on a retry';
};

story 'deferred triggers of copied rows' => sub {
	deferred_triggers(copy => 1);
	source $mixed;
	start();
	sync();
	rows q{SELECT what FROM fired ORDER BY 1}, \@as_owners, 'run as the owners too';
};

story 'deferred triggers of what a handler writes' => sub {
	deferred_triggers();
	handler('hive', q{PERFORM execute_lcr(c); INSERT INTO bee VALUES (get_value(c, 'new', 'id')::int)});
	start();
	source q{INSERT INTO hive VALUES (1)};
	sync();
	rows q{SELECT what FROM fired ORDER BY 1}, [ 'bee bee_owner', 'hive hive_owner' ], 'never run as the worker';
};

story 'a deferred trigger that defers another' => sub {
	deferred_triggers();
	destination q{
		GRANT INSERT ON bee TO hive_owner;
		CREATE FUNCTION swarm() RETURNS trigger LANGUAGE plpgsql AS
			$$BEGIN INSERT INTO public.bee VALUES (NEW.id); RETURN NULL; END$$;
		CREATE CONSTRAINT TRIGGER swarm AFTER INSERT ON hive INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION swarm()};
	start();
	source q{INSERT INTO hive VALUES (1)};
	sync();
	rows q{SELECT count(*), count(*) FILTER (WHERE what ~ 'postgres')
		FROM fired}, '2|0', 'neither runs as the worker';
};

story 'privileges are checked again while the worker runs' => sub {
	both q{CREATE TABLE hive (id int PRIMARY KEY)};
	destination q{CREATE ROLE keeper; CREATE ROLE clerk IN ROLE keeper; ALTER TABLE hive OWNER TO keeper};
	create(disable_on_error => 'N');
	call q{alter_apply('a', apply_user => 'clerk')};
	start();
	my $id = 0;
	for my $change (
		q{SELECT},
		q{REVOKE keeper FROM clerk},
		q{GRANT keeper TO clerk},
		q{ALTER TABLE hive ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY},
		q{CREATE POLICY open ON hive USING (true)},
		q{REVOKE INSERT ON hive FROM keeper})
	{
		destination $change;
		source 'INSERT INTO hive VALUES (' . ++$id . ')';
		sync();
	}
	rows q{TABLE hive ORDER BY 1}, [ 1, 3, 5 ], 'membership, row security and grants';
	is queue(), '42501 42501 42501', 'the rest is queued';
};

story 'transition tables and statement triggers' => sub {
	both q{CREATE TABLE hive (id int PRIMARY KEY); CREATE TABLE bee (id int PRIMARY KEY)};
	destination q{
		CREATE TABLE arrived (id int);
		CREATE FUNCTION arrive() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN INSERT INTO public.arrived TABLE fresh; RETURN NULL; END';
		CREATE TRIGGER arrive AFTER INSERT ON hive REFERENCING NEW TABLE fresh FOR EACH ROW EXECUTE FUNCTION arrive();
		CREATE TRIGGER arrive AFTER INSERT ON bee REFERENCING NEW TABLE fresh EXECUTE FUNCTION arrive()};
	create(suppresstriggers => 'N');
	start();
	source q{INSERT INTO hive VALUES (1), (2); INSERT INTO bee VALUES (3), (4)};
	sync();
	rows q{TABLE arrived ORDER BY 1}, [ 1 .. 4 ], 'see each row once';
};

story 'a foreign key to a row that moves between partitions' => sub {
	source q{CREATE TABLE hive (id int PRIMARY KEY)};
	destination q{
		CREATE TABLE hive (id int PRIMARY KEY) PARTITION BY LIST (id);
		CREATE TABLE hive1 PARTITION OF hive FOR VALUES IN (1);
		CREATE TABLE hive2 PARTITION OF hive DEFAULT;
		CREATE TABLE bee (hive int REFERENCES hive ON UPDATE CASCADE ON DELETE CASCADE)};
	both q{INSERT INTO hive VALUES (1)};
	destination q{INSERT INTO bee VALUES (1)};
	create(suppresstriggers => 'N');
	start();
	source q{UPDATE hive SET id = 2};
	sync();
	rows q{TABLE bee}, 2, 'follows it, as after an UPDATE';
};

finish();
