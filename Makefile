PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := .venv-lowest
NEWEST := .venv-newest
BENCH := .venv-bench
ARGS ?=

.PHONY: demo test test-slow test-lowest test-newest lint docs bench torch install

demo: $(VENV)/.installed
	$(BIN)/vmrjax demo $(ARGS)

test: $(VENV)/.installed
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow' $(ARGS)

# A third worker fills the time in which the others wait for processes and pages.
# The two targets below run tests/test_dependencies.py.
test-slow: torch
	$(BIN)/pytest -n 3 --dist worksteal -m slow --ignore tests/test_dependencies.py $(ARGS)

# On the lowest version of each dependency that pyproject.toml allows.
test-lowest: $(LOWEST)/.installed
	VMRJAX_LOWEST=1 $(LOWEST)/bin/pytest tests/test_dependencies.py $(ARGS)

# On the newest versions. JAX's need a later Python than the lowest that we support.
test-newest: $(NEWEST)/.installed
	$(NEWEST)/bin/pytest tests/test_dependencies.py $(ARGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.installed
	$(BIN)/python docs/tools/reference.py
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --config-file docs/tools/mkdocs.yml

bench: $(BENCH)/.installed
	$(BENCH)/bin/python -m benchmarks.speed $(ARGS)

# PyTorch is large, so only the benchmark and the slow tests install it. TORCH can name another build.
TORCH ?= torch==2.13.0
torch: $(VENV)/.installed
	$(BIN)/python -c 'import torch' 2>/dev/null || $(BIN)/python -m pip install --quiet '$(TORCH)'

install: $(VENV)/.installed

# Installs the package with the extras $(1) in the target's folder.
define install_with
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "vmrjax needs Python 3.11 or later: make PYTHON=...")'
	test -x $(@D)/bin/python || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet uv
	$(@D)/bin/uv pip install --quiet --compile-bytecode --python $(@D)/bin/python --editable '.[$(1)]'
endef

$(VENV)/.installed: pyproject.toml
	$(call install_with,dev)
	touch $@

# The extra for this machine's accelerator. PyTorch 2.13 brings CUDA 13, so JAX takes the same.
DEVICE ?= $(if $(shell command -v nvidia-smi),cuda13)
$(BENCH)/.installed: pyproject.toml
	$(call install_with,$(DEVICE))
	$(@D)/bin/python -m pip install --quiet '$(TORCH)'
	touch $@

# Made afresh, since uv would keep a version that is installed and still allowed.
$(LOWEST)/.installed: $(VENV)/.installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST)/bin/python --resolution lowest-direct --editable '.[stablehlo,video]' 'pytest>=8'
	touch $@

$(NEWEST)/.installed: $(VENV)/.installed
	$(BIN)/uv venv --quiet --clear --python '>=3.12' $(NEWEST)
	$(BIN)/uv pip install --quiet --python $(NEWEST)/bin/python --editable '.[stablehlo,video]' 'pytest>=8'
	touch $@
