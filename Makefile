VENV ?= .venv
BIN := $(VENV)/bin
# uv selects the interpreter in .python-version. If uv is not on PATH, it is installed into .uv.
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: demo test lint benchmark

demo: $(VENV)/.installed
	$(BIN)/cos segment examples -o demo/masks --overlays demo/overlays --report demo/gallery.html
	@echo "Open demo/gallery.html in a browser. The table is demo/masks/results.csv."

test: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/speed.py

# Created from the parent directory, where pyenv does not apply .python-version to python3.
.uv/bin/uv:
	cd .. && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet uv

$(VENV)/pyvenv.cfg: .python-version | $(filter .uv/%,$(UV))
	$(UV) venv --quiet --clear $(VENV)

$(VENV)/.installed: pyproject.toml $(VENV)/pyvenv.cfg
	$(INSTALL) --editable .
	@touch $@

# pysodmetrics, the reference for the metrics, pins NumPy and OpenCV versions that conflict with this project's.
$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) --editable '.[dev]'
	$(INSTALL) --no-deps pysodmetrics==1.6.2
	@touch $@
