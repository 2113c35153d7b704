PYTHON ?= python3
BIN := .venv/bin
# Two test processes share the cores, so neither may compute on several.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2

# The tests start Python many times, and each start would otherwise compile torch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run demo quick test test-scripts lint outline figures browser debian-browser

run: .venv/installed
	$(BIN)/python app.py

demo: .venv/installed
	$(BIN)/recirc explorable --demo --out demo.html

quick: .venv/installed-dev test-scripts
	$(PYTEST) --dist worksteal -m 'not slow' --ignore tests/browser

test: .venv/installed-dev .venv/node_modules/axe-core browser test-scripts
	$(PYTEST) --dist loadgroup

test-scripts:
	node --test tests/scripts/*.test.js

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	npx --yes @biomejs/biome@2.6.11 check --error-on-warnings
	$(BIN)/mypy

outline: .venv/installed-dev
	$(BIN)/python -m tests.cli.test_outline

figures: .venv/installed-dev browser
	$(BIN)/python -m docs.figures screenshots

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "Python 3.11 to 3.14 is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: requirements.txt pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install -r requirements.txt -e .
	touch $@

# uv is several times quicker than pip. torch comes by pip, whose settings may name a lighter build.
.venv/installed-dev: requirements.txt pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --no-compile --no-deps -c requirements.txt torch uv
	$(BIN)/uv pip install --python $(BIN)/python -r requirements.txt -e '.[dev]'
	touch $@ .venv/installed

.venv/node_modules/axe-core: | .venv/pyvenv.cfg
	npm install --silent --prefix .venv axe-core@4.14.1

HAS_BROWSER := test -n "$$CHROMIUM" || command -v chromium-headless-shell || command -v chromium \
	|| command -v chromium-browser || command -v google-chrome

# The tests use an installed Chromium, or else Debian's, or else Playwright's own.
browser: .venv/installed-dev debian-browser
	@$(HAS_BROWSER) || $(BIN)/python -m playwright install --with-deps chromium

# This needs no Python, so `make -j` runs it beside the install.
debian-browser:
	@$(HAS_BROWSER) || test "$$(id -u)" != 0 || ! grep -qs '^ID=debian' /etc/os-release \
		|| { apt-get update -qq && apt-get install -y -qq chromium-headless-shell; }
