PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-fast check bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,expand]'
	touch $@

demo: install
	$(BIN)/kallos demo

test: install
	$(BIN)/pytest

test-fast: install
	$(BIN)/pytest -m "not slow"

# PHOTOS is a ratings table, and COMMENTS one with comments. Without them, the data is synthetic.
# RATED is any tables of images and scores. FEATURES is a folder that keeps their features.
bench: install
	$(BIN)/python -m benchmarks $(if $(PHOTOS),--photos "$(PHOTOS)") $(if $(COMMENTS),--comments "$(COMMENTS)") $(RATED:%=--rated "%") $(FEATURES:%=--features "%") $(CASES)

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
