EXTENSION = streams_apply
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(EXTENSION).control)

MODULE_big = $(EXTENSION)
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard src/*.c src/*/*.c)))
PG_CPPFLAGS = -Isrc -I$(libpq_srcdir)
SHLIB_LINK_INTERNAL = $(libpq)
PG_CFLAGS = -Wno-declaration-after-statement

# Fragments are joined in name order: types and tables first, then what uses them.
# sql/upgrade/README.md explains the update script.
SCHEMA_SQL = $(sort $(wildcard sql/schema/*.sql))
API_SQL = $(sort $(wildcard sql/api/*.sql))
RELEASED = 0.1.0
RELEASED_REVISION = efa890a
RELEASED_SCHEMA = $(patsubst %,sql/schema/%.sql,10_types 11_schema_check 20_applies 30_settings 40_queue)
RELEASED_SCRIPT = sql/upgrade/$(EXTENSION)--$(RELEASED).sql
UPDATE_SQL = $(filter-out $(RELEASED_SCHEMA),$(SCHEMA_SQL)) \
	$(sort $(wildcard sql/upgrade/$(RELEASED)/*.sql)) $(API_SQL)
FRESH_SCRIPT = sql/$(EXTENSION)--$(EXTVERSION).sql
UPDATE_SCRIPT = sql/$(EXTENSION)--$(RELEASED)--$(EXTVERSION).sql
DATA_built = $(FRESH_SCRIPT) $(UPDATE_SCRIPT)
DATA = $(wildcard sql/upgrade/$(EXTENSION)--*.sql)

REGRESS = $(basename $(notdir $(sort $(wildcard test/sql/*.sql))))
REGRESS_OPTS = --inputdir=test --encoding=UTF8 --no-locale
EXTRA_CLEAN = .build

PG_CONFIG ?= pg_config
export PG_CONFIG

# These targets install what they need and build under .build/, so they work without PGXS.
# docs/development.md describes them.
TOOLS = demo test matrix sanitize assertcheck upgradecheck soak sabotage bench lint dist deb packagecheck
.PHONY: $(TOOLS)

ifneq ($(filter-out $(TOOLS),$(or $(MAKECMDGOALS),all)),)
PGXS := $(shell $(PG_CONFIG) --pgxs)
ifeq ($(wildcard $(PGXS)),)
$(error PGXS not found: install the server's development package, or set PG_CONFIG)
endif
include $(PGXS)

# Before 16 every symbol is exported, and calls between our own files would take a detour.
ifeq ($(PORTNAME),linux)
SHLIB_LINK += -Wl,-Bsymbolic-functions
endif

$(OBJS): $(wildcard src/*/*.h)

src/catalog/version.o src/catalog/version.bc: override CPPFLAGS += -DSA_VERSION='"$(EXTVERSION)"'
src/catalog/version.o: $(EXTENSION).control

$(FRESH_SCRIPT): sql/library_check.in $(SCHEMA_SQL) $(API_SQL)
	sed 's/@VERSION@/$(EXTVERSION)/g' $^ > $@

$(UPDATE_SCRIPT): sql/library_check.in $(wildcard sql/upgrade/*.*) $(UPDATE_SQL)
	sed 's/@VERSION@/$(EXTVERSION)/g' $< sql/upgrade/begin.sql > $@
	perl sql/upgrade/replay.pl $(RELEASED_SCRIPT) $(UPDATE_SQL) sql/upgrade/end.sql >> $@
endif

demo:
	@test/tools/sandbox perl test/demo/demo.pl

test:
	@test/tools/sandbox perl test/tools/run_tests.pl $(TESTS)

sanitize:
	@SANITIZE=1 test/tools/sandbox perl test/tools/run_tests.pl $(TESTS)

assertcheck:
	@$(PG_CONFIG) --configure | grep -q -e --enable-cassert || \
		{ echo "Set PG_CONFIG to the pg_config of a server built with --enable-cassert." >&2; exit 1; }
	@PG_TEST_TIMEOUT_DEFAULT=$${PG_TEST_TIMEOUT_DEFAULT:-180} FILE_TIME_LIMIT=$${FILE_TIME_LIMIT:-900} \
		test/tools/sandbox perl test/tools/run_tests.pl $(TESTS)

upgradecheck:
	@git cat-file -e $(RELEASED_REVISION)
	@RELEASED_COMMIT=$(RELEASED_REVISION) JOBS=1 \
		test/tools/sandbox perl test/tools/run_tests.pl test/t/401_update.pl test/t/402_update_under_load.pl

soak:
	@test/tools/sandbox perl test/soak/soak.pl

sabotage:
	@test/soak/sabotage

bench:
	@PG_TEST_TIMEOUT_DEFAULT=$${PG_TEST_TIMEOUT_DEFAULT:-600} RELEASED_COMMIT=$(RELEASED_REVISION) \
		$(if $(PERF),test/bench/with_perf) test/tools/sandbox perl test/bench/bench.pl

matrix:
	@test/tools/matrix $(or $(VERSIONS),15 16 17 18)

lint:
	@test/tools/lint

dist deb:
	@test/tools/package $@ $(EXTVERSION)

packagecheck:
	@test/tools/package check
