PYTHON ?= python3
VENV ?= .venv

.PHONY: setup demo test lint reference

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --editable ".[all,dev]"
	touch $@

demo: setup
	$(VENV)/bin/luigi --module pipeline BuildPseudoLabels

test: setup
	$(VENV)/bin/pytest

reference: setup
	$(VENV)/bin/python docs/build_reference.py

lint: setup
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
