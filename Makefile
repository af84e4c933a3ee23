PYTHON ?= python3
SGLANG ?= newest
JOBS ?= 2

export PATH := $(CURDIR)/.venv/bin:$(PATH)
TOX := .venv/bin/tox run-parallel --parallel $(JOBS) --parallel-no-spinner

.PHONY: test demo matrix release add bench pins tools

test: tools
	$(TOX) -m quick

demo:
	matrix/run --release $(SGLANG) -- python examples/demo.py

# The support table is written even if a release fails, and then says so.
matrix: tools
	rm -rf .tox/reports
	$(TOX); status=$$?; .venv/bin/python -m matrix record && exit $$status

release: tools
	.venv/bin/tox -e sglang-$(SGLANG); status=$$?; .venv/bin/python -m matrix record && exit $$status

add: tools
	.venv/bin/python -m matrix add $(VERSION)

bench:
	matrix/run --release $(SGLANG) -- sh -ec \
		'for name in translation check target; do python benchmarks/$$name.py; done'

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
