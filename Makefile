# make demo | test | install | psql | bench | lint.  PG_CONFIG picks the server; PG=18 finds or installs one.

CARGO ?= cargo
VENV ?= $(CURDIR)/target/venv
PG_CONFIG ?= $(shell scripts/setup locate $(PG))
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
MAJOR = $(shell $(PG_CONFIG) --version | sed 's/^PostgreSQL \([0-9]*\).*/\1/')

# Tests use the dev profile, which checks arithmetic for overflow. Everything else is built for speed.
PROFILE ?= release
BUILD = target/extension/$(MAJOR)-$(PROFILE)
FEATURES := base guard rate verdict allocation queue monitor roles
SQL := $(foreach feature,$(FEATURES),$(sort $(wildcard sql/$(feature)/*.sql)))

XLOCALE = $(shell grep -s '^.define HAVE_XLOCALE_H' "$$($(PG_CONFIG) --includedir-server)/pg_config.h")
PGRX = PGRX_PG_CONFIG_PATH=$(shell command -v $(PG_CONFIG)) $(if $(XLOCALE),CPATH=$(CURDIR)/scripts/include)
SERVER = PG_CONFIG=$(PG_CONFIG) EXTENSION_DIR=$(CURDIR)/$(BUILD)

.PHONY: build install demo psql test test-model test-server bench lint setup setup-tests

build: setup
	@echo "== building for PostgreSQL $(MAJOR); the first build takes a few minutes"
	$(PGRX) $(CARGO) build --locked --profile $(PROFILE) --features pg$(MAJOR)
	@mkdir -p $(BUILD)
	@install target/$(PROFILE:dev=debug)/libpg_freshness.so $(BUILD)/pg_freshness.so
	@sed 's/@VERSION@/$(VERSION)/' pg_freshness.control > $(BUILD)/pg_freshness.control
	@cat $(SQL) > $(BUILD)/pg_freshness--$(VERSION).sql

install: build
	scripts/install $(PG_CONFIG) $(BUILD) $(DESTDIR)

demo: build
	@$(SERVER) pgrx-test-config/cluster run examples/demo/run $(TRACE)

psql: build
	@$(SERVER) pgrx-test-config/cluster run examples/demo/run --interactive $(TRACE)

test: test-model test-server

test-model: setup
	$(CARGO) test --locked

test-server: PROFILE = dev
test-server: build setup-tests
	$(SERVER) $(VENV)/bin/pytest $(TESTS)

bench: build setup-tests
	$(SERVER) $(VENV)/bin/python -m benches $(BENCH)

lint: setup-tests
	$(CARGO) fmt --check
	$(PGRX) $(CARGO) clippy --locked --all-targets --features pg$(MAJOR) -- -D warnings
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	git grep -lE '^#!/usr/bin/env bash' | xargs shellcheck

setup:
	@scripts/setup build $(PG_CONFIG)

setup-tests: setup
	@scripts/setup tests $(VENV)
