PYTHON ?= python3
SGLANG ?=
ONE_RELEASE = $(or $(SGLANG),newest)
JOBS ?= 2
REPORTS ?= gpu-reports
REHEARSE ?= h100

USERS_PATH := $(PATH)
export PATH := $(CURDIR)/.venv/bin:$(PATH)
TOX := .venv/bin/tox run-parallel --parallel $(JOBS) --parallel-no-spinner

.PHONY: check test demo matrix release gpu gpu-pack gpu-rehearsal gpu-record add bench pins tools

check: tools
	$(TOX) -e lint,unit

test: check
	TEST_MARKERS="not slow" $(TOX) -m quick

demo:
	matrix/run --release $(ONE_RELEASE) -- python examples/demo.py

matrix: tools
	.venv/bin/python -m matrix everything --jobs $(JOBS)

# Without SGLANG, it runs whatever has not passed on this version of the package.
release: tools
	.venv/bin/python -m matrix release --jobs $(JOBS) $(SGLANG)

# PYTHON must have a full install of SGLang, and pytest. It is looked up outside of .venv.
gpu: PATH := $(USERS_PATH)
gpu:
	PYTHONPATH="$(CURDIR)/compat$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) -m pytest tests/gpu --report="$(REPORTS)/all.json"

gpu-pack: tools
	.venv/bin/python -m matrix pack $(ONE_RELEASE)

gpu-rehearsal: tools
	.venv/bin/python -m matrix pack $(ONE_RELEASE) --rehearse $(REHEARSE)

gpu-record: tools
	.venv/bin/python -m matrix record-gpu "$(REPORTS)"

add: tools
	.venv/bin/python -m matrix add $(VERSION)

bench:
	matrix/run --release $(ONE_RELEASE) -- sh -ec \
		'for name in translation check target vocabulary loading launch layer capture_server samples rollouts; do python benchmarks/$$name.py; done'
	matrix/run --release newest --install matplotlib==3.10.7 -- python -m benchmarks.accept_length

pins: tools
	for name in tools checks; do \
		uv pip compile -q --universal --python-version 3.10 --no-annotate --upgrade \
			--custom-compile-command "make pins" \
			matrix/requirements/$$name.in -o matrix/requirements/$$name.txt || exit; \
	done
	.venv/bin/python -m matrix pin

tools: .venv/ready

.venv/ready: matrix/requirements/tools.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet -r $<
	.venv/bin/python -c 'import os, site; open(site.getsitepackages()[0] + "/checkout.pth", "w").write(os.path.abspath("compat") + "\n" + os.getcwd() + "\n")'
	touch $@
