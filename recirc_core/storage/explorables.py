"""The recording of the showcases that comes with the package."""

from recirc_core.paths import bundled
from recirc_core.results.explorables import Explorable
from recirc_core.storage.files import read_record


def shipped_demo() -> Explorable:
    return read_record(bundled("presets") / "explorables" / "demo.json", Explorable)
