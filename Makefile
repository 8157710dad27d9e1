# make demo | test | install | package | psql | bench | lint.  PG_CONFIG picks the server; PG=18 finds or installs one.

CARGO ?= cargo
VENV ?= $(CURDIR)/target/venv
ifneq ($(PG),)
PG_CONFIG := $(shell scripts/setup locate $(PG))
else ifndef PG_CONFIG
PG_CONFIG := $(shell scripts/setup locate)
endif
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
MAJOR = $(shell $(PG_CONFIG) --version | sed 's/^PostgreSQL \([0-9]*\).*/\1/')

# Tests use the dev profile, which checks arithmetic for overflow. Everything else is built for speed.
PROFILE ?= release
# pgrx is built against one server's headers, so each newer major version has a cargo directory of its own.
TARGET = target$(addprefix /pg,$(filter-out 15,$(MAJOR)))
BUILD = target/extension/$(MAJOR)-$(PROFILE)
SQL := $(addprefix sql/,$(shell cat sql/order))
UPDATES := $(wildcard sql/pg_freshness--*--*.sql)

XLOCALE = $(shell grep -s '^.define HAVE_XLOCALE_H' "$$($(PG_CONFIG) --includedir-server)/pg_config.h")
PGRX = CARGO_TARGET_DIR=$(TARGET) PGRX_PG_CONFIG_PATH=$(shell command -v $(PG_CONFIG)) $(if $(XLOCALE),CPATH=$(CURDIR)/scripts/include)
SERVER = PG_CONFIG=$(PG_CONFIG) BUILD_TARGET_DIR=$(TARGET) EXTENSION_DIR=$(CURDIR)/$(BUILD)
OLD_PG_CONFIG = $(shell scripts/setup locate $(FROM))
OLD_SERVER = OLD_PG_CONFIG=$(OLD_PG_CONFIG) OLD_EXTENSION_DIR=$(CURDIR)/target/extension/$(FROM)-dev

.PHONY: build install package demo psql test test-model test-server soak freeze bench lint setup setup-tests

build: setup
	@echo "== building for PostgreSQL $(MAJOR); the first build takes a few minutes"
	$(PGRX) $(CARGO) build --locked --profile $(PROFILE) --features pg$(MAJOR)
	@mkdir -p $(BUILD)
	@rm -f $(BUILD)/*.sql
	@install $(TARGET)/$(PROFILE:dev=debug)/libpg_freshness.so $(BUILD)/pg_freshness.so
	@sed 's/@VERSION@/$(VERSION)/' pg_freshness.control > $(BUILD)/pg_freshness.control
	@cat $(SQL) > $(BUILD)/pg_freshness--$(VERSION).sql
	@$(if $(UPDATES),cp $(UPDATES) $(BUILD))

install: build
	scripts/install $(PG_CONFIG) $(BUILD) $(DESTDIR)

package: build
	scripts/package $(MAJOR) $(BUILD) target/package

demo: build
	@$(SERVER) pgrx-test-config/cluster run examples/demo/run $(TRACE)

psql: build
	@$(SERVER) pgrx-test-config/cluster run examples/demo/run --interactive $(TRACE)

test: test-model test-server

test-model: setup
	$(CARGO) test --locked

# FROM=15 tests pg_upgrade from that major version. Without it, the upgrade is between two clusters of one version.
test-server soak freeze: PROFILE = dev
test-server: build setup-tests
ifdef FROM
	$(MAKE) build PROFILE=dev PG_CONFIG=$(OLD_PG_CONFIG)
endif
	$(SERVER) $(if $(FROM),$(OLD_SERVER)) $(VENV)/bin/pytest $(TESTS)

# The mixed workload of the tests, for ten minutes.
soak: build setup-tests
	$(SERVER) SOAK_SECONDS=600 $(VENV)/bin/pytest -s tests/production/test_soak.py

# Writes the script that updates the last release to this version.
.PHONY: update-script
update-script:
	python3 scripts/update_script.py $(VERSION) $(SQL)

# Freezes this version's SQL and a sample of what it stores.
freeze: build setup-tests
	$(SERVER) $(VENV)/bin/python -m tests.production.releases

# PG_CONFIG must name an installation that has Citus.
.PHONY: test-citus
test-citus:
	@test -e "$$($(PG_CONFIG) --sharedir)/extension/citus.control" || \
		{ echo "$(PG_CONFIG) has no Citus; run make test-citus PG_CONFIG=/path/to/pg_config" >&2; exit 1; }
	$(MAKE) test-server TESTS='tests/shards/citus_*.py $(TESTS)'

bench: build setup-tests
	$(SERVER) $(VENV)/bin/python -m benches $(BENCH)

lint: setup-tests
	$(CARGO) fmt --check
	$(PGRX) $(CARGO) clippy --locked --all-targets --features pg$(MAJOR) -- -D warnings
	$(CARGO) fmt --check --manifest-path examples/poller/Cargo.toml
	$(CARGO) clippy --locked --manifest-path examples/poller/Cargo.toml --target-dir target/poller -- -D warnings
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	git grep -lE '^#!/usr/bin/env bash' | xargs shellcheck

setup:
	@scripts/setup build $(PG_CONFIG)

setup-tests: setup
	@scripts/setup tests $(VENV)
