PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint browser figures

run: .venv/installed
	$(BIN)/python app.py

test: .venv/installed-dev browser
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadgroup

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	npx --yes @biomejs/biome@2.6.11 check --error-on-warnings

figures: .venv/installed-dev browser
	$(BIN)/python -m docs.figures screenshots

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "Python 3.11 to 3.14 is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -r requirements.txt -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install -r requirements.txt -e '.[dev]'
	touch $@

# An installed Chromium is used if there is one, then Debian's package where we may install it, then Playwright's own.
browser: .venv/installed-dev
	@test -n "$$CHROMIUM" || command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| { test "$$(id -u)" = 0 && grep -qs '^ID=debian' /etc/os-release \
			&& apt-get update -qq && apt-get install -y -qq chromium; } \
		|| $(BIN)/python -m playwright install --with-deps chromium
