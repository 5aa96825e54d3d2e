# Every target does its own set-up. Needs Python 3.11+, make and npm.
PYTHON ?= python3
BIN := .venv/bin
CLAUDE_FLOOR := 2.1.293
CLAUDE_CURRENT := 2.1.358
CODEX_FLOOR := 0.159.0
CODEX_CURRENT := 0.177.3
ENGINES := .engines/claude-$(CLAUDE_FLOOR)/done .engines/claude-$(CLAUDE_CURRENT)/done \
           .engines/codex-$(CODEX_FLOOR)/done .engines/codex-$(CODEX_CURRENT)/done

.PHONY: demo test lint fixtures soak bench check-atif check-install

demo: .venv/installed
	$(BIN)/turn-driver demo --yes

test: .venv/dev $(ENGINES)
	$(BIN)/pytest -q -n 4 $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

fixtures: .venv/dev $(ENGINES)
	$(BIN)/python -m tests.record_fixtures

soak: .venv/dev
	$(BIN)/pytest -q -s -m soak

bench: .venv/dev .peers/done $(ENGINES)
	$(BIN)/python -m benchmarks.run

# Harbor needs Python 3.12 or later.
HARBOR_PYTHON ?= python3.12
check-atif: .venv/dev
	test -x .peers/harbor/bin/python || $(HARBOR_PYTHON) -m venv .peers/harbor
	.peers/harbor/bin/pip install -q harbor
	$(BIN)/pytest -q -m harbor

check-install: .venv/dev $(ENGINES)
	$(BIN)/pytest -q -m install

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: .venv/installed
	$(BIN)/pip install -q -e ".[dev]"
	touch $@

.engines/%/done: | .venv/installed
	TURN_DRIVER_ENGINES_DIR=$(@D) $(BIN)/turn-driver install $(subst -, --version ,$*) --yes
	touch $@

.peers/done:
	$(PYTHON) -m venv .peers/python
	.peers/python/bin/pip install -q claude-agent-sdk==0.2.205
	npm install --no-audit --no-fund --omit=optional --prefix .peers/node @openai/codex-sdk@0.169.0
	touch $@
