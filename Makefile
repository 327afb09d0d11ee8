# Each target sets up what it needs under .venvs/, from the lock files in requirements/.
PYTHON ?= python3
# The versions of TFX that `make test` runs; "newest" is the newest that loads on this machine.
TFX ?= newest
# Passed on to the program that a target runs, as in `make demo ARGS="--data DIR"`.
ARGS ?=

DEV := .venvs/dev/bin
TFX_TESTS := tests/tfx_components tests/serving/test_transform.py tests/laws/test_component.py
NO_TFX := --ignore=tests/tfx_components --ignore=tests/laws/test_component.py
PYTEST := -m pytest --quiet --numprocesses=auto --maxprocesses=4
# The tests of a file share fixtures, so they share a process. tests/conftest.py orders the files.
BY_FILE := --dist=loadfile --no-loadscope-reorder
LOCK := .venvs/uv/bin/uv pip compile --quiet --no-header --no-annotate setup.py

export TF_CPP_MIN_LOG_LEVEL ?= 2
export NO_GCE_CHECK := true
# Some images set this, and then each process that a test starts compiles the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo pipeline test quick simulations lint docs bench bazel lock dev

demo: dev
	$(DEV)/python -m examples.demo $(ARGS)

pipeline:
	@env=$$($(PYTHON) scripts/tfx_environment.py newest) && \
	"$$env/bin/python" -m examples.pipeline $(ARGS)

# Runs pytest with these arguments on each version of TFX.
# Exit status 3 means that no TFX loads here, which the script has just said.
define on_each_tfx
@for version in $(TFX); do \
    env=$$($(PYTHON) scripts/tfx_environment.py $$version); status=$$?; \
    if [ $$status = 3 ]; then echo "The TFX tests were NOT run."; continue; fi; \
    [ $$status = 0 ] && echo "Testing in $$env" && \
    "$$env/bin/python" $(PYTEST) $(BY_FILE) $(1) $(ARGS) || exit 1; \
done
endef

test: dev
	$(DEV)/python $(PYTEST) $(BY_FILE) $(NO_TFX) -m "not simulation" $(ARGS)
	$(call on_each_tfx,$(TFX_TESTS) -m "not simulation")

quick: dev
	$(DEV)/python $(PYTEST) $(BY_FILE) $(NO_TFX) -m "not slow and not simulation" $(ARGS)

simulations: dev
	$(DEV)/python $(PYTEST) --dist=worksteal $(NO_TFX) -m simulation $(ARGS)
	$(call on_each_tfx,$(TFX_TESTS) -m simulation)

lint: dev
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy

# Any warning fails the build, and a broken link is one.
docs: dev
	$(DEV)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site . out/site
	@cp out/site/README.html out/site/index.html && echo "Open out/site/index.html"

bench:
	@$(PYTHON) scripts/environment.py peers
	.venvs/peers/bin/python -m benchmarks $(ARGS)

bazel: dev
	$(PYTHON) scripts/bazel.py test //:quick_test $(ARGS)

lock: dev
	$(LOCK) requirements/dev.in --universal --python-version 3.10 -o requirements/dev.txt
	$(LOCK) requirements/peers.in --override requirements/peers-overrides.in \
	    --python-version 3.11 -o requirements/peers.txt
	$(LOCK) requirements/tfx-1.16.in --python-version 3.10 -o requirements/tfx-1.16.txt
	$(LOCK) requirements/tfx-1.21.in --universal --python-version 3.10 -o requirements/tfx-1.21.txt

dev:
	@$(PYTHON) scripts/environment.py dev
