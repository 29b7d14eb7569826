# Every target first sets up .venv, with uv. Any Python 3 with venv and pip can fetch uv, which
# then finds or downloads the Python 3.12 or later that PyMC 6 needs.

BIN := .venv/bin
READY := .venv/.ready
# Two processes with several BLAS threads each would only wait for one another.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2
UV := $(or $(shell command -v uv),.tools/bin/uv)

# uv sees a pyenv interpreter only if its own folder is on the path.
PYENV_BINS := $(wildcard $(or $(shell pyenv root 2>/dev/null),$(HOME)/.pyenv)/versions/*/bin)
SPACE := $(subst ,, )
UV_RUN := PATH="$$PATH$(subst $(SPACE),,$(addprefix :,$(PYENV_BINS)))" $(UV)

.PHONY: demo test test-narrow notebooks reference lint wheel-check bench constraints

demo: $(READY)
	$(BIN)/pm-mle fit models/challenger.py --posterior
	$(BIN)/pm-mle report models/challenger.py -o report.html

test: $(READY)
	$(PYTEST)

# Rounding differs between processors, so the numerical tests run again without NumPy's optional
# kernels and OpenBLAS's AVX-512 ones. A machine that already names its OpenBLAS kernel keeps it.
NUMERICAL := $(addprefix tests/,bayes curves estimation hierarchies inference likelihoods reference solver)
OPTIONAL_KERNELS := import numpy; print(*numpy.show_config('dicts')['SIMD Extensions'].get('found', []))
ifneq ($(shell grep -s -m 1 -o avx512f /proc/cpuinfo),)
test-narrow: export OPENBLAS_CORETYPE ?= Haswell
endif
test-narrow: $(READY)
	NPY_DISABLE_CPU_FEATURES="$$($(BIN)/python -c "$(OPTIONAL_KERNELS)")" \
		$(PYTEST) $(NUMERICAL)

notebooks: $(READY)
	$(BIN)/python -m notebooks

reference: $(READY)
	$(BIN)/python -m docs.reference

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(READY)
	UV="$(abspath $(UV))" bash .ci/check-wheel

# These two variables hold OpenBLAS to older kernels on some machines.
bench: $(READY)
	@$(UV_RUN) pip install -q --python .venv -c constraints.txt --group bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)

constraints: | $(UV)
	@$(UV_RUN) pip compile -q pyproject.toml --group dev --universal --python-version 3.12 \
		--upgrade --no-header --no-annotate -o constraints.txt

$(READY): pyproject.toml constraints.txt | $(UV)
	@echo "Setting up .venv"
	@$(UV_RUN) venv -q --clear --python '>=3.12' .venv
	@$(UV_RUN) pip install -q --python .venv --compile-bytecode -c constraints.txt -e . --group dev
	@touch $@

.tools/bin/uv:
	python3 -m venv .tools
	.tools/bin/python -m pip install -q uv
