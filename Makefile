# Every target but `gpu` first installs what it needs into .venv.
# The interpreter for `make gpu`, and the last candidate for .venv.
PYTHON ?= python3
# PyG and Ray, which the tests need, work only on this version. `make run` also takes a later one.
TESTED_PYTHON := $(shell cat .python-version)
VERSION_TUPLE := tuple(map(int, "$(TESTED_PYTHON)".split(".")))

BIN := .venv/bin
NATIVE := $(shell find csrc -type f) CMakeLists.txt setup.py
CPP := $(shell find csrc -name '*.h' -o -name '*.cpp')
# Two test processes with a thread each are quicker than one process with two.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

.PHONY: run test lint asan bench gpu test-environment

# For the cmake and ninja in .venv.
test asan: export PATH := $(abspath $(BIN)):$(PATH)

run: .venv/installed
	$(BIN)/gnas-fast search demo

test: test-environment
	$(PYTEST)

lint: test-environment
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CPP)

# The CPU kernels' tests under AddressSanitizer. The AVX-512 build's 16-lane code is made from AVX2
# instructions here, so that it is tested on any processor.
asan: test-environment
	$(BIN)/cmake -S . -B build/asan -G Ninja -DGNAS_SANITIZE=ON -DGNAS_EMULATE_AVX512=ON
	$(BIN)/cmake --build build/asan
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 GNAS_FAST_LIBRARIES=build/asan \
		$(PYTEST) --capture=sys tests/ops -k "cpu- or test_graph"

bench: test-environment
	$(BIN)/python -m benchmarks --compile --searches

# Uses the active Python and no network; docs/gpu.md lists what must be installed.
gpu:
	PYTHON=$(PYTHON) .ci/gpu

test-environment: | $(BIN)/pip
	@$(BIN)/python -c 'import sys; sys.exit(sys.version_info[:2] != $(VERSION_TUPLE))' || { \
		echo "error: the tests need Python $(TESTED_PYTHON) for PyG and Ray, but .venv has" \
			"$$($(BIN)/python -V). Install Python $(TESTED_PYTHON), then delete .venv." >&2; exit 1; }
	@$(MAKE) --no-print-directory --silent .venv/installed

.venv/installed: pyproject.toml $(NATIVE) | $(BIN)/pip
	@echo "Installing into .venv; the first run downloads torch."
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(BIN)/pip:
	@for python in python$(TESTED_PYTHON) python3.15 $(PYTHON); do \
		if $$python -c 'import sys; sys.exit(sys.version_info < $(VERSION_TUPLE))' 2>/dev/null; \
		then exec $$python -m venv .venv; fi; \
	done; \
	echo "error: found no Python $(TESTED_PYTHON) or later. Install Python $(TESTED_PYTHON), or" \
		"pass its path as PYTHON=..." >&2; exit 1
