from functools import cache

import pytest
from hypothesis import settings

from recirc_core import load
from recirc_core.experiments.jobs import Lab
from recirc_core.store import Store
from tests import tiny

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("RECIRC_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("RECIRC_MODELS", raising=False)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    @cache
    def folder(family="gemma3", chats=False):
        return str(tiny.save(family, tmp_path_factory.mktemp(family), chats))

    return folder


@pytest.fixture(scope="session")
def model(checkpoint):
    return load(checkpoint(), "cpu")


@pytest.fixture(scope="session")
def chat_model(checkpoint):
    return load(checkpoint(chats=True), "cpu")


@pytest.fixture(scope="session")
def stock():
    return tiny.build("gemma3")


@pytest.fixture
def lab(model):
    return Lab(model, Store.default())
