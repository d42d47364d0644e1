# make run TOPO=leafspine MODEL=llama70b [P4=] [SWITCH=] [CLOCK=] [TRANSPORT=] [CC=] [OUT=] [ARGS="..."]
# Each variable is the flag of the same name; `.venv/bin/testbed run --help` lists every flag.

.PHONY: help setup run shell test lint bench clean

VENV = $(or $(TESTBED_VENV),.venv)

# CC also names the C compiler, so from make's defaults or the environment it is not our setting.
ifeq ($(origin CC),command line)
unexport CC
CC_FLAG = $(call flag,cc,CC)
endif
unexport TOPO MODEL P4 SWITCH CLOCK TRANSPORT OUT ARGS

flag = $(if $(value $2),--$1 '$(subst ','\'',$(value $2))')
FLAGS = $(call flag,topo,TOPO) $(call flag,model,MODEL) $(call flag,p4,P4) $(call flag,switch,SWITCH) \
	$(call flag,clock,CLOCK) $(call flag,transport,TRANSPORT) $(CC_FLAG) $(call flag,out,OUT) $(ARGS)

help:
	@echo 'make run TOPO=leafspine MODEL=llama70b    run an experiment'
	@echo '         [P4=] [SWITCH=] [CLOCK=] [TRANSPORT=] [CC=] [OUT=] [ARGS="..."]'
	@echo 'make shell     the fabric at a Mininet prompt, with the same variables'
	@echo 'make setup     install what is missing; the other targets do it when needed'
	@echo 'make test      the tests'
	@echo 'make lint      the static checks'
	@echo 'make bench     speed, beside the last release, BMv2 and htsim'
	@echo 'make clean     remove the environment and caches, but no results'

setup:
	@sh scripts/setup.sh

run shell: setup
	@exec $(VENV)/bin/testbed $@ $(FLAGS)

test:
	@sh scripts/setup.sh test
	$(VENV)/bin/python -m pytest -n 2 --dist loadfile $(ARGS)

lint:
	@sh scripts/setup.sh lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports
	find testbed tests -name '*.[ch]' -exec $(VENV)/bin/clang-format --dry-run --Werror {} +

bench: setup
	$(VENV)/bin/python -m benchmarks.speed $(ARGS)

clean:
ifndef TESTBED_VENV
	if mountpoint -q .venv; then find .venv -mindepth 1 -delete; else rm -rf .venv; fi
endif
	rm -rf build dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache
	find $(wildcard benchmarks examples labs testbed tests) -name __pycache__ -prune -exec rm -rf {} +
