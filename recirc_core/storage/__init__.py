"""All that is written down: schemas, the cache, presets, mixers, links and CSV."""

from recirc_core.storage.cache import DiskCache, MemoryCache, Tensors
from recirc_core.storage.files import read_record, write_atomically
from recirc_core.storage.mixers import TrainedMixer, load_mixer, save_mixer
from recirc_core.storage.presets import preset_for, save_preset
from recirc_core.storage.schemas import Cell, LossCurve, MixerCard, Preset, Provenance, Request, Run, Score, Sweep
