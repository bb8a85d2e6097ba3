# Each target makes .venv first, so it needs only make and Python 3.11 or later.
PYTHON ?= python3
# The number of test processes. It is above the number of cores, since many tests wait. 0 runs them in pytest's own.
WORKERS ?= 4
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --compile -c constraints.txt

.PHONY: demo quick test check faults bench embeddings libraries clients

demo: .venv/installed
	@$(BIN)/python scripts/demo.py

# The main paths of the three services, the public surface and the manual's links, in under a minute.
QUICK := tests/scenarios/test_scenarios.py tests/plain/test_replay.py tests/workflows/test_entrypoints.py \
	tests/engine/test_turns.py tests/engine/test_api.py tests/graphs/test_approvals.py tests/protocols/test_chat.py \
	tests/policies/test_guardrails.py tests/client/test_operations.py tests/cli/test_invoke.py tests/store/test_writes.py \
	tests/promises/test_surface.py tests/test_manifest.py tests/test_links.py

quick: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile --quiet $(QUICK)

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile $(ARGS)

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy scripts/demo.py benchmarks
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_cycles.py
	$(BIN)/buf lint
	for protos in tests/promises/releases/*/protos.binpb; do $(BIN)/buf breaking --against $$protos || exit; done
	scripts/check-stubs

faults: .venv/installed-dev
	$(BIN)/python -m tests.faults $(ARGS)

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

# The extra and the local model that one test needs.
embeddings: .venv/installed-dev
	$(INSTALL) -e '.[embeddings]'
	$(BIN)/python -c 'from toolpod_svc.embeddings import Embedder, Embeddings; Embedder(Embeddings(provider="fastembed"))'

# Large libraries that an app may use, and that a few tests need.
libraries: .venv/installed-dev
	$(INSTALL) 'openai-agents[litellm,any-llm]' pandas sqlalchemy aiosqlite

# The JavaScript clients that the tests of OpenAI's protocols and AG-UI use. They need Node 22 or later.
clients:
	npm ci --prefix tests/protocols/clients --ignore-scripts --no-audit --no-fund

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("This needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[dev]'
	@touch .venv/installed $@
