"""Fixtures that all tests share: tiny models, a command line, a Hub and a server."""

import json
from functools import cache

import pytest
from huggingface_hub import constants
from hypothesis import settings

from recirc_core.cli import main
from recirc_core.data.dataset import HELD_OUT_PASSAGES, TUNING_PASSAGES
from recirc_core.experiments.context import Context
from recirc_core.experiments.train import train_mixer
from recirc_core.jobs import finish
from recirc_core.models.hub import commit_of
from recirc_core.models.loading import load
from recirc_core.serving.catalog import Catalog
from recirc_core.serving.service import Service
from recirc_core.storage.cache import DiskCache
from recirc_core.training.config import MemoryOptions, MixerConfig, train_config
from recirc_core.training.data import prepare_data
from tests import tiny
from tests.brief_search import SMALLER
from tests.browser.helpers import free_port
from tests.forking import output_of
from tests.hub import serving_models

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("RECIRC_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("RECIRC_MODELS", raising=False)
    return tmp_path / "home"


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Gives the folder of a tiny model with random weights, which is made once."""

    @cache
    def folder(family="gemma3", chats=False, **changes):
        return str(tiny.save(family, tmp_path_factory.mktemp(family), chats, **changes))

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
def context(model):
    return Context(model, DiskCache.default())


@pytest.fixture
def brief_search(monkeypatch):
    for name, value in SMALLER.items():
        monkeypatch.setattr(name, value)


@pytest.fixture(scope="session")
def mixer(model, tmp_path_factory):
    config = train_config("conditional", steps=3, window=64, learning_rate=0.01)
    data = finish(prepare_data(model, config, TUNING_PASSAGES, [(HELD_OUT_PASSAGES, 64)], 200))
    context = Context(model, DiskCache(None))
    folder = tmp_path_factory.mktemp("mixer")
    return finish(train_mixer(context, MixerConfig(4, 1), config, data, MemoryOptions(), folder))


@pytest.fixture
def recirc(checkpoint, capsys):
    """Runs a command on the tiny model, and returns its output or raises its `SystemExit`."""

    def run(command, *arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([command, "--model", checkpoint(), *map(str, arguments)])
        if ended.value.code:
            raise ended.value
        output, run.errors = capsys.readouterr()
        return json.loads(output) if "--json" in arguments else output

    return run


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serving_models() as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.address)
        monkeypatch.setattr(
            constants,
            "HUGGINGFACE_CO_URL_TEMPLATE",
            server.address + "/{repo_id}/resolve/{revision}/{filename}",
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        yield server
    commit_of.cache_clear()


@pytest.fixture
def serve():
    services = []

    def start(*names):
        services.append(Service(Catalog(names)))
        return services[-1]

    yield start
    for service in services:
        service.close()


@pytest.fixture
def two_processes(checkpoint, tmp_path):
    """Runs a command with --json under `accelerate launch`.

    Its launcher for several GPUs serves CPUs too.
    """

    def run(command, *arguments):
        launch = ["launch", "--multi_gpu", "--num_processes", 2, "--main_process_port", free_port()]
        ours = [
            "-m",
            "recirc_core.cli",
            command,
            "--model",
            checkpoint(),
            "--device",
            "cpu",
            *arguments,
        ]
        command = ["-m", "accelerate.commands.accelerate_cli", *launch, *ours]
        environment = {"RECIRC_HOME": str(tmp_path / "two-home"), "OMP_NUM_THREADS": "1"}
        return json.loads(output_of(command, tmp_path, **environment))

    return run
