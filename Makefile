# Each target first installs the Debian packages that it needs and this machine lacks.

CARGO ?= cargo
TARGET_DIR := $(or $(CARGO_TARGET_DIR),target)
VMPROF := $(TARGET_DIR)/release/vmprof
PACKAGES := $(wildcard tests/packages/*.txt)
FULL_PACKAGES := $(PACKAGES) $(wildcard tests/packages/full/*.txt)

.PHONY: build demo test test-full bench dist

build:
	scripts/install-packages tests/packages/base.txt
	$(CARGO) build --locked --release

demo: build
	"$(VMPROF)" record --guest-user -- /usr/bin/python3 examples/demo.py
	"$(VMPROF)" report | head -n 30
	"$(VMPROF)" export --format svg -o flamegraph.svg
	@echo "The flame graph is in flamegraph.svg."

test:
	scripts/install-packages $(PACKAGES)
	$(CARGO) test --locked --workspace

test-full: test
	scripts/install-packages $(FULL_PACKAGES)
	$(CARGO) test --locked --workspace --test full -- --test-threads 1
	$(CARGO) test --locked --workspace --test kernel_steps -- --ignored

bench:
	scripts/install-packages $(FULL_PACKAGES)
	$(CARGO) bench --locked --workspace --bench '*'

dist: build
	scripts/package "$(VMPROF)" dist
