"""A pytest plugin that keeps the garbage collector away from the imported modules.

They are never garbage, yet each full collection would go through them all. The plugin is named in
pyproject.toml, since it must act before conftest.py makes its imports.
"""

import gc

import pytest

gc.disable()


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop():
    gc.freeze()
    gc.enable()
