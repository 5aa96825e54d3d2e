# Every target does its own set-up. Needs Python 3.11+, make and npm.
PYTHON ?= python3
BIN := .venv/bin
CLAUDE_FLOOR := 2.1.293
CLAUDE_CURRENT := 2.1.358
CODEX_FLOOR := 0.159.0
CODEX_CURRENT := 0.177.3
ENGINES := .engines/claude-$(CLAUDE_FLOOR)/done .engines/claude-$(CLAUDE_CURRENT)/done \
           .engines/codex-$(CODEX_FLOOR)/done .engines/codex-$(CODEX_CURRENT)/done
# Claude Code's lists of errors are in the SDK of the same patch number.
SDK_TYPES := .engines/claude-$(CLAUDE_FLOOR)/sdk.d.ts .engines/claude-$(CLAUDE_CURRENT)/sdk.d.ts

.PHONY: demo quick test test-setup test-floor lint docs fixtures soak bench check-atif check-install check-lowest

demo: .venv/installed
	$(BIN)/turn-driver demo --yes

test-setup: .venv/dev $(ENGINES) $(SDK_TYPES) .engines/pnpm/installed .engines/runners/installed

test: test-setup
	$(BIN)/pytest -q -rs -n 4 --dist worksteal $(ARGS)

# One or two files from each layer, less the tests that start a real CLI.
QUICK := engines record store stages machine test_project.py test_userfiles.py \
         runs/test_agreement.py runs/test_kinds.py pipeline/test_commands.py \
         pipeline/test_mistakes.py workspace/test_gate.py workspace/test_in_place.py \
         batch/test_morning_after.py views/test_views.py
quick: .venv/dev
	$(BIN)/pytest -q -n 4 --dist worksteal $(addprefix tests/,$(QUICK)) \
		-m "not (real or browser or soak or harbor or install)" $(ARGS)

test-floor: .venv/dev $(ENGINES)
	$(BIN)/pytest -q -rs -n 4 --dist worksteal -m "floor and not soak" $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

docs: .venv/dev
	$(BIN)/python -m tests.manual_tables

fixtures: .venv/dev $(ENGINES)
	$(BIN)/python -m tests.record_fixtures

soak: test-setup test-floor
	$(BIN)/pytest -q -rs -n 4 --dist worksteal -m "soak and not alone"
	$(BIN)/pytest -q -s -m alone

bench: .venv/dev .peers/done $(ENGINES)
	$(BIN)/python -m benchmarks.run $(ARGS)

# Harbor needs Python 3.12 or later.
HARBOR_PYTHON ?= python3.12
check-atif: .venv/dev
	test -x .peers/harbor/bin/python || $(HARBOR_PYTHON) -m venv .peers/harbor
	.peers/harbor/bin/pip install -q harbor
	$(BIN)/pytest -q -m harbor

check-install: .venv/dev $(ENGINES)
	$(BIN)/pytest -q -m install

# The tests that need no real CLI, on the oldest dependencies that pyproject.toml allows.
check-lowest: .venv/dev
	$(BIN)/pip install -q uv
	$(BIN)/uv venv -q --clear --python $(PYTHON) .peers/lowest
	$(BIN)/uv pip install -q --python .peers/lowest --resolution lowest-direct -e ".[dask,tools]"
	$(BIN)/uv pip install -q --python .peers/lowest hypothesis pytest pytest-asyncio pytest-xdist \
		gevent gunicorn uvicorn-worker uvloop
	.peers/lowest/bin/pytest -q -n 4 -m "not real and not browser and not soak and not harbor"

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: .venv/installed constraints.txt
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@

.engines/%/done: | .venv/dev
	TURN_DRIVER_ENGINES_DIR=$(@D) $(BIN)/turn-driver install $(subst -, --version ,$*) --yes
	touch $@

.engines/claude-2.1.%/sdk.d.ts: | .engines/claude-2.1.%/done
	cd $(@D) && npm pack --silent @anthropic-ai/claude-agent-sdk@0.3.$* >/dev/null
	cd $(@D) && tar -xzf *.tgz --strip-components 1 package/sdk.d.ts && rm *.tgz

.engines/pnpm/installed:
	npm install --no-audit --no-fund --silent --prefix $(@D) pnpm@10.28.0
	touch $@

.engines/runners/installed:
	npm install --no-audit --no-fund --silent --prefix $(@D) jest@30.5.2 vitest@4.1.12
	touch $@

.peers/done: Makefile
	$(PYTHON) -m venv .peers/python
	.peers/python/bin/pip install -q claude-agent-sdk==0.2.205
	npm install --no-audit --no-fund --omit=optional --prefix .peers/node \
		@openai/codex-sdk@0.169.0 @ai-hero/sandcastle@0.13.0
	touch $@
