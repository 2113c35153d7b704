import pickle
import sqlite3
import stat

import diskcache
import pytest
import torch

from recirc_core.store import Store, _digest

VALUE = {"losses": torch.rand(20_000)}  # large enough for diskcache to give it a file


def test_a_value_outlives_the_process_in_a_private_folder(tmp_path):
    Store(tmp_path / "cache").put(["key"], VALUE)
    assert torch.equal(Store(tmp_path / "cache").get(["key"])["losses"], VALUE["losses"])
    assert stat.S_IMODE((tmp_path / "cache").stat().st_mode) == 0o700


def test_a_pickle_is_a_miss_and_is_not_loaded(tmp_path, monkeypatch):
    diskcache.Cache(tmp_path).set(_digest("key"), {"an": "object"})
    monkeypatch.setattr(pickle, "load", lambda *_: pytest.fail("unpickled"))
    assert Store(tmp_path).get("key") is None


def test_a_truncated_value_is_a_miss(tmp_path, caplog):
    store = Store(tmp_path)
    store.put("key", VALUE)
    (file,) = tmp_path.rglob("*.val")
    file.write_bytes(file.read_bytes()[:-9])
    assert store.get("key") is None
    assert "damaged" in caplog.text


def test_a_damaged_database_only_costs_the_cache(tmp_path, caplog):
    (tmp_path / "cache.db").write_bytes(b"not a database" * 100)
    store = Store(tmp_path)
    store.put("key", VALUE)
    assert store.get("key") is None
    assert "without a cache" in caplog.text


def test_a_full_disk_does_not_fail_the_job(tmp_path, monkeypatch, caplog):
    def full(*arguments):
        raise sqlite3.OperationalError("database or disk is full")

    monkeypatch.setattr(diskcache.Cache, "set", full)
    Store(tmp_path).put("key", VALUE)
    assert "disk is full" in caplog.text
