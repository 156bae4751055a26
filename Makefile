# docs/install.md explains the targets, and the variables LIBTORCH, CUDA, TORCH_INDEX and PYTHON.

PREFIX ?= $(HOME)/.local
# The cargo profile of `demo` and `wheel`. With `dev` it shares the tests' build.
PROFILE ?= release
# Passed on to the demo or the benchmarks.
ARGS ?=
# Passed on to maturin.
WHEEL_ARGS ?=

VENV := .venv/installed
LIBTORCH_IN_USE = $(shell sed -n "s/^LIBTORCH = '''\(.*\)'''$$/\1/p" .cargo/config.toml)
# Tests run side by side, and OpenMP's spinning threads would starve each other.
CARGO_TEST := OMP_NUM_THREADS=1 cargo test --locked --no-fail-fast

.PHONY: demo setup test test-core test-python test-interop test-all lint install wheel bench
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

# The Python package, as it is installed from its wheel.
test-python: PROFILE = dev
test-python: wheel
	.venv/bin/python -m pip install --quiet --force-reinstall --no-deps dist/*.whl
	.venv/bin/python -m mypy.stubtest relcache --mypy-config-file python/tests/stubtest.ini
	OMP_NUM_THREADS=1 RELCACHE_TEST_WHEEL="$$(realpath dist/*.whl)" .venv/bin/pytest

# The tests that need Python's libraries or a browser.
test-interop: setup $(VENV)
	RELCACHE_TEST_PYTHON="$(CURDIR)/.venv/bin/python" $(CARGO_TEST) -- --include-ignored interop:: browser::

test-all: test test-python test-interop

lint: setup $(VENV)
	cargo fmt --check
	rustfmt --check --edition 2024 src/model/heads/*.rs
	cargo clippy --locked --all-targets -- --deny warnings
	cargo clippy --locked --all-targets --no-default-features -- --deny warnings
	cargo clippy --locked --features python -- --deny warnings
	cargo clippy --locked --no-default-features --features python -- --deny warnings
	.venv/bin/ruff format --check
	.venv/bin/ruff check
	.venv/bin/mypy

install: setup
	cargo install --locked --force --no-track --path . --root "$(PREFIX)"

# The sdist and the wheel, into dist/.
wheel: setup $(VENV)
	rm -rf dist
	.venv/bin/maturin sdist --out dist
	PATH="$(CURDIR)/.venv/bin:$$PATH" LIBTORCH="$(LIBTORCH_IN_USE)" MATURIN_PEP517_ARGS="--profile $(PROFILE) $(WHEEL_ARGS)" \
		.venv/bin/python -m pip wheel --no-build-isolation --no-deps --wheel-dir dist .

bench: wheel
	cargo build --locked --release
	.venv/bin/python -m pip install --quiet --force-reinstall --no-deps dist/*.whl
	.venv/bin/python benches/run.py $(ARGS)

.cargo/config.toml: | setup

$(VENV): requirements-dev.txt scripts/setup-python.sh .cargo/config.toml
	bash scripts/setup-python.sh
	touch $@
