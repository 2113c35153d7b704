"""The text that users give: reading files, the data set, and its splits and windows."""

from recirc_core.data.dataset import HELD_OUT_PASSAGES, TUNING_PASSAGES, Dataset, from_files, from_pasted
from recirc_core.data.overlap import share_seen
from recirc_core.data.reader import TextFile, clean, read_file
from recirc_core.data.splits import split_for_training, split_in_half
from recirc_core.data.windows import DEFAULT_WINDOW, Cutter, TextUse, Window, Windows
