# Each target first installs the Debian packages that it needs and this machine lacks.

CARGO ?= cargo
PYTEST := /usr/bin/python3 -m pytest -q -p no:cacheprovider
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
VMPROF := $(TARGET_DIR)/release/vmprof
PACKAGES := $(wildcard tests/packages/*.txt)
FULL_PACKAGES := $(PACKAGES) $(wildcard tests/packages/full/*.txt)

TEST_FILES := $(wildcard tests/*.rs */tests/*.rs)
TEST_FOLDERS := $(dir $(wildcard tests/*/main.rs */tests/*/main.rs))
TESTS := $(notdir $(TEST_FILES:.rs=) $(TEST_FOLDERS:/=))
# These three need QEMU throughout. Elsewhere, such tests are in modules of their own.
QUICK_TESTS := $(filter-out guest full kernel_steps,$(TESTS))
SLOW_MODULES := needs_qemu needs_browser

.PHONY: build demo test-quick test test-full bench dist

build:
	scripts/install-packages tests/packages/base.txt
	$(CARGO) build --locked --release

demo: build
	"$(VMPROF)" record --guest-user -- /usr/bin/python3 examples/demo.py
	"$(VMPROF)" report | head -n 30
	"$(VMPROF)" export --format svg -o flamegraph.svg
	@echo "The flame graph is in flamegraph.svg."

test-quick:
	scripts/install-packages $(PACKAGES)
	scripts/install-node-modules
	$(CARGO) test --locked --workspace --lib --bin 'vmprof*' $(QUICK_TESTS:%=--test %) -- $(SLOW_MODULES:%=--skip %::)
	$(CARGO) test --locked --workspace --doc

test:
	scripts/install-packages $(PACKAGES)
	scripts/install-node-modules
	$(CARGO) test --locked --workspace
	$(PYTEST) marks/tests --ignore marks/tests/test_criterion.py

test-full: test
	scripts/install-packages $(FULL_PACKAGES)
	$(CARGO) test --locked --workspace --test full -- --test-threads 1
	$(CARGO) test --locked --workspace --lib --test guest --test kernel_steps --test scripts --test go --test peers --test debug_info --test recordings -- --ignored
	$(CARGO) test --locked --manifest-path marks/Cargo.toml --no-default-features --features async
	$(PYTEST) marks/tests/test_criterion.py

bench:
	scripts/install-packages $(FULL_PACKAGES)
	scripts/install-node-modules
	$(CARGO) bench --locked --workspace --bench '*'

dist: build
	scripts/package "$(VMPROF)" dist
