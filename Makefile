# make | make install | uninstall | package     use what the machine has, and name what it lacks
# make demo | psql | test | bench | lint        first install what they need
# PG_CONFIG picks the server; PG=18 finds one by its major version.

CARGO ?= cargo
CARGO_TARGET_DIR ?= target
VENV ?= $(CURDIR)/target/venv
CLIENTS_VENV ?= $(CURDIR)/target/clients-venv
PLAIN_GOALS := all build install uninstall package update-script clean
LOCATE := scripts/setup $(if $(filter-out $(PLAIN_GOALS),$(MAKECMDGOALS)),locate,installed)
ifneq ($(PG),)
PG_CONFIG := $(shell $(LOCATE) $(PG))
else ifndef PG_CONFIG
PG_CONFIG := $(shell $(LOCATE))
endif
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
MAJOR = $(shell $(PG_CONFIG) --version 2>/dev/null | sed 's/^PostgreSQL \([0-9]*\).*/\1/')

# Tests use the dev profile, which checks arithmetic for overflow. Everything else is built for speed.
PROFILE ?= release
# pgrx is built against one server's headers, so each newer major version has a cargo directory of its own.
TARGET = $(CARGO_TARGET_DIR)$(addprefix /pg,$(filter-out 15,$(MAJOR)))
BUILD = target/extension/$(MAJOR)-$(PROFILE)
SQL := $(addprefix sql/,$(shell cat sql/order))
UPDATES := $(wildcard sql/pg_freshness--*--*.sql)
SOURCES := Cargo.toml Cargo.lock build.rs pg_freshness.control sql/order $(SQL) $(UPDATES) $(shell find src)
SOURCES += $(wildcard worker/Cargo.* worker/build.rs) $(shell find worker/src worker/dist)

XLOCALE = $(shell grep -s '^.define HAVE_XLOCALE_H' "$$($(PG_CONFIG) --includedir-server 2>/dev/null)/pg_config.h")
PGRX = CARGO_TARGET_DIR=$(TARGET) PGRX_PG_CONFIG_PATH=$(shell command -v $(PG_CONFIG)) $(if $(XLOCALE),CPATH=$(CURDIR)/scripts/include)
# The worker needs no server, so one build serves every major version.
WORKER = --manifest-path worker/Cargo.toml --target-dir $(CARGO_TARGET_DIR)/worker
# Where there is no pkg-config to find OpenSSL, the compiler's own paths do.
OPENSSL = $(if $(OPENSSL_DIR)$(shell command -v pkg-config),,OPENSSL_DIR=/usr OPENSSL_STATIC=0)
SERVER = PG_CONFIG=$(PG_CONFIG) BUILD_TARGET_DIR=$(TARGET) EXTENSION_DIR=$(CURDIR)/$(BUILD)
OLD_PG_CONFIG = $(shell scripts/setup locate $(FROM))
OLD_SERVER = OLD_PG_CONFIG=$(OLD_PG_CONFIG) OLD_EXTENSION_DIR=$(CURDIR)/target/extension/$(FROM)-dev

.PHONY: $(PLAIN_GOALS) demo psql test test-model test-server test-clients test-citus soak freeze bench lint
.PHONY: check-tools setup setup-tests setup-packaging
# A machine is set up before the build that needs it. Cargo uses every core in any case.
.NOTPARALLEL:

all: build

build: check-tools
	@echo "== building for PostgreSQL $(MAJOR); the first build takes a few minutes"
	$(PGRX) $(CARGO) build --locked --profile $(PROFILE) --features pg$(MAJOR)
	$(OPENSSL) $(CARGO) build --locked --profile $(PROFILE) $(WORKER)
	@rm -rf $(BUILD)
	@install -D $(TARGET)/$(PROFILE:dev=debug)/libpg_freshness.so $(BUILD)/pg_freshness.so
	@install -t $(BUILD) $(CARGO_TARGET_DIR)/worker/$(PROFILE:dev=debug)/pg-freshness-worker
	@cp worker/dist/pg-freshness-worker.service worker/dist/worker.toml $(BUILD)
	@cat $(SQL) > $(BUILD)/pg_freshness--$(VERSION).sql
	@$(if $(UPDATES),cp $(UPDATES) $(BUILD))
	@sed 's/@CARGO_VERSION@/$(VERSION)/' pg_freshness.control > $(BUILD)/pg_freshness.control

# After make, sudo make install only copies: root may have no cargo, and should own no file here.
$(BUILD)/pg_freshness.control: $(SOURCES)
	@$(MAKE) --no-print-directory build

install: $(BUILD)/pg_freshness.control
	scripts/install $(PG_CONFIG) $(BUILD) $(DESTDIR)
	@echo "== the worker is in $$($(PG_CONFIG) --bindir), and its systemd unit in $$($(PG_CONFIG) --sharedir)/pg_freshness"

uninstall:
	libraries=$$($(PG_CONFIG) --pkglibdir) && extensions="$(DESTDIR)$$($(PG_CONFIG) --sharedir)/extension" && \
		rm -f "$(DESTDIR)$$libraries/pg_freshness.so" "$$extensions/pg_freshness.control" "$$extensions"/pg_freshness--*.sql
	programs=$$($(PG_CONFIG) --bindir) && shared=$$($(PG_CONFIG) --sharedir) && \
		rm -rf "$(DESTDIR)$$programs/pg-freshness-worker" "$(DESTDIR)$$shared/pg_freshness"

package: build
	scripts/package $(MAJOR) $(BUILD) target/package

clean:
	rm -rf target

demo: setup build
	@$(SERVER) pgrx-test-config/cluster run examples/demo/run --live $(TRACE)

psql: setup build
	@$(SERVER) pgrx-test-config/cluster run examples/demo/run --interactive $(TRACE)

test: test-model test-server

test-model: setup
	$(CARGO) test --locked

# FROM=15 tests pg_upgrade from that major version. Without it, the upgrade is between two clusters of one version.
test-server test-clients soak freeze: PROFILE = dev
test-server: setup-packaging build
ifdef FROM
	$(MAKE) setup build PROFILE=dev PG_CONFIG=$(OLD_PG_CONFIG)
endif
	$(SERVER) $(if $(FROM),$(OLD_SERVER)) $(VENV)/bin/pytest $(TESTS)

# The real Django, dlt, dbt and pandas against guarded tables.
test-clients: setup build
	@scripts/setup venv $(CLIENTS_VENV) tests/clients/requirements.txt
	$(SERVER) $(CLIENTS_VENV)/bin/pytest tests/clients $(TESTS)

# The mixed workload of the tests, for ten minutes.
soak: setup-tests build
	$(SERVER) SOAK_SECONDS=600 $(VENV)/bin/pytest -s tests/production/test_soak.py

# Writes the script that updates the last release to this version.
update-script:
	@python3 scripts/update_script.py $(VERSION) $(SQL)

# Freezes this version's SQL and a sample of what it stores.
freeze: setup-tests build
	$(SERVER) $(VENV)/bin/python -m tests.production.releases

# PG_CONFIG must name an installation that has Citus.
test-citus:
	@test -e "$$($(PG_CONFIG) --sharedir)/extension/citus.control" || \
		{ echo "$(PG_CONFIG) has no Citus; run make test-citus PG_CONFIG=/path/to/pg_config" >&2; exit 1; }
	$(MAKE) test-server TESTS='tests/shards/citus_*.py $(TESTS)'

bench: setup-tests build
	$(SERVER) $(VENV)/bin/python -m benches $(BENCH)

lint: setup-tests
	$(CARGO) fmt --check
	$(PGRX) $(CARGO) clippy --locked --all-targets --features pg$(MAJOR) -- -D warnings
	$(CARGO) fmt --check --manifest-path worker/Cargo.toml
	$(OPENSSL) $(CARGO) clippy --locked $(WORKER) -- -D warnings
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	git grep -lE '^#!(/usr/bin/env bash|/bin/sh)' | xargs shellcheck

check-tools:
	@CARGO=$(CARGO) scripts/setup check $(PG_CONFIG)

setup:
	@scripts/setup build $(PG_CONFIG)

setup-tests: setup
	@scripts/setup tests $(VENV)

setup-packaging: setup-tests
	@scripts/setup packaging $(VENV)
