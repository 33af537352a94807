EXTENSION = streams_apply
EXTVERSION := $(shell sed -n "s/^default_version = '\(.*\)'/\1/p" $(EXTENSION).control)

MODULE_big = $(EXTENSION)
OBJS = $(patsubst %.c,%.o,$(sort $(wildcard src/*.c src/*/*.c)))
PG_CPPFLAGS = -Isrc
PG_CFLAGS = -Wno-declaration-after-statement

# Fragments are joined in name order: types and tables first, then what uses them.
SQL_FRAGMENTS = $(sort $(wildcard sql/schema/*.sql)) $(sort $(wildcard sql/api/*.sql))
DATA_built = sql/$(EXTENSION)--$(EXTVERSION).sql
DATA = $(wildcard sql/upgrade/$(EXTENSION)--*--*.sql)

PG_CONFIG ?= pg_config
PGXS := $(shell $(PG_CONFIG) --pgxs)
include $(PGXS)

$(OBJS): $(wildcard src/*/*.h)

$(DATA_built): $(SQL_FRAGMENTS)
	cat $^ > $@
