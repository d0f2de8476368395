# Every target needs only Python 3.11 or later, Rust and make, and does its own set-up.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv
SOURCES := .cargo/config.toml Cargo.toml Cargo.lock pyproject.toml python/Cargo.toml $(shell \
	find src python/src python/markovmesh -type f ! -name '*.pyc' ! -name '*.so')
export PYO3_PYTHON := $(abspath $(BIN)/python)
# As pip does, trust the system's certificates.
export UV_SYSTEM_CERTS := true
# Cargo would look for make's job server, and warn that it is closed.
unexport MAKEFLAGS MFLAGS
# uv compiles no bytecode, so each process would compile all that it imports again.
unexport PYTHONDONTWRITEBYTECODE

# Everything runs on the installed wheel, as users do, and not on the checkout.
INSTALL = $(UV) pip install -q --python
WHEEL = --reinstall-package markovmesh dist/*.whl
EXTRAS = -r pyproject.toml --extra all
# The workers already fill the cores.
PYTEST = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(1)/bin/pytest -q -n auto --dist worksteal

.PHONY: demo test test-python test-rust test-bare test-lowest test-newest lint lint-rust \
	lint-python docs pictures figures bench clean

demo: $(VENV)/installed $(VENV)/with-demo
	$(BIN)/python examples/demo.py $(if $(IMAGE),"$(IMAGE)")

test:
	$(MAKE) -k -j3 test-python test-rust lint test-bare docs

test-python: $(VENV)/installed $(VENV)/with-test
	$(call PYTEST,$(VENV))

test-rust:
	cargo test

# With only the required dependencies.
test-bare: $(VENV)/wheel
	$(UV) venv -q --clear --python $(BIN)/python .venv-bare
	$(INSTALL) .venv-bare pytest $(WHEEL)
	.venv-bare/bin/pytest -q tests/test_files*.py tests/test_cli*.py

# With the lowest version of each dependency that pyproject.toml allows, on the oldest Python.
test-lowest: $(VENV)/wheel
	$(UV) venv -q --clear --python 3.11 .venv-lowest
	$(BIN)/python .ci/lowest.py > .venv-lowest/pins.txt
	$(INSTALL) .venv-lowest $(EXTRAS) --group test --constraints .venv-lowest/pins.txt $(WHEEL)
	$(call PYTEST,.venv-lowest)

# With the newest of everything, on the newest Python: conda-forge's if micromamba is at hand.
test-newest: $(VENV)/wheel
	rm -rf .venv-newest
	if command -v micromamba; then micromamba create -qy -p ./.venv-newest -c conda-forge python; \
	else $(UV) venv -q --managed-python --python "$$($(UV) python list cpython --managed-python \
		| grep -Eom1 '^cpython-[0-9.]+-[^ ]+')" .venv-newest; fi
	$(INSTALL) .venv-newest $(EXTRAS) --group test --upgrade --only-binary :all: $(WHEEL)
	$(call PYTEST,.venv-newest)

# The plugin in a real napari window. On Debian and Ubuntu, this installs a virtual screen.
.PHONY: test-napari
test-napari: $(VENV)/wheel
	$(UV) venv -q --allow-existing --python $(BIN)/python .venv-napari
	$(INSTALL) .venv-napari -r pyproject.toml --extra napari pytest pytest-qt $(WHEEL)
	.ci/with-screen .venv-napari/bin/pytest -q tests/viewer

lint: lint-rust lint-python

lint-rust: $(UV)
	cargo fmt --all --check
	cargo clippy --workspace --exclude markovmesh-benches --all-targets -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --no-deps

lint-python: $(VENV)/with-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	PYTHONPATH=python $(BIN)/lint-imports --no-cache

# The manual, as site/index.html. A broken link is an error.
docs: $(VENV)/installed $(VENV)/with-docs
	$(BIN)/sphinx-build -q --fail-on-warning --fresh-env --doctree-dir target/doctrees docs site

# Redraws the manual's pictures, and rewrites what the tutorials say that their code prints.
pictures: $(VENV)/installed $(VENV)/with-test
	$(BIN)/python docs/run_tutorials.py

# Redraws the experiments of both papers into demo/.
figures: $(VENV)/installed $(VENV)/with-test
	for example in mesh_ambiguity image_triangle swapped_squares mesh_samples tree_training; do \
		$(BIN)/python examples/$$example.py demo || exit 1; \
	done

# Installs the peers, for the scripts in benches/, and times the kernels.
bench: $(VENV)/installed $(VENV)/with-bench
	cargo clippy -p markovmesh-benches --benches -- -D warnings
	cargo bench

clean:
	rm -rf $(VENV) .venv-* dist demo site target

$(UV):
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q uv 'maturin>=1.9,<2'

$(VENV)/wheel: $(SOURCES) | $(UV)
	rm -rf dist
	$(BIN)/maturin build --release --quiet --out dist
	touch $@

$(VENV)/installed: $(VENV)/wheel
	$(INSTALL) $(VENV) $(WHEEL)
	touch $@

# A group of pyproject.toml. The tests, the lints and the benchmarks also need every extra.
$(VENV)/with-test $(VENV)/with-lint $(VENV)/with-bench: NEEDS = $(EXTRAS)
$(VENV)/with-%: pyproject.toml | $(UV)
	$(INSTALL) $(VENV) $(NEEDS) --group $*
	touch $@
