# `make demo` and `make test` need only Python 3.11 or later, Rust and make.
PYTHON ?= python3
VENV := .venv
BARE := .venv-bare
BIN := $(VENV)/bin
SOURCES := Cargo.toml Cargo.lock pyproject.toml python/Cargo.toml \
	$(shell find src python/src python/markovmesh -name '*.rs' -o -name '*.py' -o -name '*.pyi')
export PYO3_PYTHON := $(abspath $(BIN)/python)
# Cargo would look for make's job server, and warn that it is closed.
unexport MAKEFLAGS MFLAGS

.PHONY: figures demo test lint test-rust test-python test-bare bench clean

demo: $(VENV)/installed $(VENV)/group-demo
	$(BIN)/python examples/demo.py $(if $(IMAGE),"$(IMAGE)")

# Two pips must not write into one environment at once, so the groups come first.
test:
	$(MAKE) -j3 $(VENV)/wheel $(VENV)/group-check test-rust
	$(MAKE) -j2 test-python lint test-bare

lint: $(VENV)/installed $(VENV)/extras $(VENV)/group-check
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --no-deps
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test-rust:
	cargo test

test-python: $(VENV)/installed $(VENV)/extras $(VENV)/group-check
	$(BIN)/pytest -q

# The same wheel with only its required dependencies.
test-bare: $(VENV)/wheel
	test -d $(BARE) || $(PYTHON) -m venv $(BARE)
	$(BARE)/bin/pip install -q pytest dist/*.whl
	$(BARE)/bin/pip install -q --force-reinstall --no-deps dist/*.whl
	$(BARE)/bin/pytest -q tests/test_files*.py tests/test_cli*.py

# Redraws the experiments of both papers into demo/.
figures: $(VENV)/installed $(VENV)/extras $(VENV)/group-demo
	for example in mesh_ambiguity image_triangle swapped_squares mesh_samples tree_training; do \
		$(BIN)/python examples/$$example.py demo || exit 1; \
	done

# Installs the peers, for the scripts in benches/, and times the kernels.
bench: $(VENV)/installed $(VENV)/extras $(VENV)/group-bench
	cargo bench

clean:
	rm -rf $(VENV) $(BARE) dist demo target

$(VENV)/tools:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q 'pip>=25.1' 'maturin>=1.9,<2'
	touch $@

$(VENV)/wheel: $(VENV)/tools $(SOURCES)
	rm -rf dist
	$(BIN)/maturin build --release --quiet --out dist
	touch $@

# Everything runs on the installed wheel, as users do, and not on the checkout.
$(VENV)/installed: $(VENV)/wheel
	$(BIN)/pip install -q dist/*.whl
	$(BIN)/pip install -q --force-reinstall --no-deps dist/*.whl
	touch $@

$(VENV)/extras: pyproject.toml | $(VENV)/installed
	$(BIN)/pip install -q "$$(ls dist/*.whl)[all]"
	touch $@

$(VENV)/group-%: $(VENV)/tools pyproject.toml
	$(BIN)/pip install -q --group $*
	touch $@
