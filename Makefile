PYTHON ?= python3
SGLANG ?= newest
JOBS ?= 2
REPORT ?= gpu-report.xml

USERS_PATH := $(PATH)
export PATH := $(CURDIR)/.venv/bin:$(PATH)
TOX := .venv/bin/tox run-parallel --parallel $(JOBS) --parallel-no-spinner
RECORD := .venv/bin/python -m matrix record

.PHONY: test demo matrix release gpu gpu-pack gpu-rehearsal gpu-record add bench pins tools

test: tools
	TEST_MARKERS="not slow" $(TOX) -m quick

demo:
	matrix/run --release $(SGLANG) -- python examples/demo.py

# The tables are written even if a release fails, and then say so. The environment `project`
# checks the tables, so it runs last.
matrix: tools
	rm -rf .tox/reports
	$(TOX) --skip-env project; status=$$?; $(RECORD) && .venv/bin/tox -e project && exit $$status

release: tools
	rm -rf .tox/reports
	names=$$(.venv/bin/python -m matrix show $(SGLANG)) || exit; \
		$(TOX) -e $$names; status=$$?; $(RECORD) && exit $$status

# PYTHON must have a full install of SGLang, and pytest. It is looked up outside of .venv.
gpu: PATH := $(USERS_PATH)
gpu:
	PYTHONPATH="$(CURDIR)/compat$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) -m pytest tests/gpu --junitxml="$(REPORT)"

gpu-pack: tools
	.venv/bin/python -m matrix pack $(SGLANG)

gpu-rehearsal: tools
	.venv/bin/python -m matrix pack $(SGLANG) --rehearse

gpu-record: tools
	.venv/bin/python -m matrix record-gpu "$(REPORT)"

add: tools
	.venv/bin/python -m matrix add $(VERSION)

bench:
	matrix/run --release $(SGLANG) -- sh -ec \
		'for name in translation check target vocabulary loading launch capture_server; do python benchmarks/$$name.py; done'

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
