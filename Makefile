# docs/install.md explains the targets, and the variables LIBTORCH, CUDA, TORCH_INDEX and PYTHON.

PREFIX ?= $(HOME)/.local
# The cargo profile of `demo`. With `dev` it shares the tests' build.
PROFILE ?= release
# Passed on to the demo or the benchmarks.
ARGS ?=

VENV := .venv/installed
# Tests run side by side, and OpenMP's spinning threads would starve each other.
CARGO_TEST := OMP_NUM_THREADS=1 cargo test --locked --no-fail-fast

.PHONY: demo setup test test-core test-all lint install bench
.NOTPARALLEL:

demo: setup
	cargo run --locked --profile $(PROFILE) -- demo $(ARGS)

setup:
	@bash scripts/setup.sh

# Everything that needs neither Python nor a browser. It downloads both detectors once.
test: setup
	$(CARGO_TEST) -- --include-ignored --skip interop:: --skip browser::

# The core alone, which needs no libtorch.
test-core:
	cargo test --locked --no-fail-fast --no-default-features

test-all: test $(VENV)
	RELCACHE_TEST_PYTHON="$(CURDIR)/.venv/bin/python" $(CARGO_TEST) -- --include-ignored interop:: browser::

lint: setup $(VENV)
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	cargo clippy --locked --all-targets --no-default-features -- --deny warnings
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy

install: setup
	cargo install --locked --force --no-track --path . --root "$(PREFIX)"

bench: setup $(VENV)
	cargo build --locked --release
	.venv/bin/python benches/run.py $(ARGS)

.cargo/config.toml: | setup

$(VENV): requirements-dev.txt scripts/setup-python.sh .cargo/config.toml
	bash scripts/setup-python.sh
	touch $@
