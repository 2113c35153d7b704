"""What the studies return."""

from recirc_core.records import AnySetting, Change, Effect, Provenance, Record, Sweep, TemperatureControl, TextUse


class Measured(Record):
    provenance: Provenance
    setting: AnySetting
    bos: bool = True


class CorpusRow(Record):
    text: TextUse
    with_bos: Change
    without_bos: Change | None  # None if the model has no BOS to leave out
    long_ppl: Change | None  # None if there is no key token
    temperature: TemperatureControl | None
    overlap: float


class Corpora(Measured):
    short_context: int
    rows: list[CorpusRow]


class Looping(Record):
    recirculation: Sweep
    looping: Sweep


class Influence(Measured):
    """Of one recirculated token on the others."""

    position: int | None
    pieces: list[str]
    deltas: list[float]  # each token's change in loss, in nats


class Average(Record):
    """A mean change in the loss of one later token, in nats."""

    samples: int
    mean: float
    interval: tuple[float, float] | None


class WordClass(Record):
    recirculated_tokens: int
    words: Effect
    random: Effect
    difference: Effect  # the words against the random tokens


class TokenStudy(Measured):
    text: TextUse
    by_lag: dict[str, Average]
    by_position: dict[str, Average]
    by_word_class: dict[str, WordClass]


class Accuracies(Record):
    """Two sides on the same items. Shares are from 0 to 1."""

    items: int
    plain_accuracy: float
    recirculated_accuracy: float
    difference: float
    interval: tuple[float, float]
    gained: int
    lost: int
    p_value: float
    chance: float
    at_chance: bool  # whether the plain model fails to beat it beyond noise
    margin_change: float | None  # the mean change in the right answer's log-odds


class Flip(Record):
    prompt: str
    right_answer: str
    plain: str
    recirculated: str
    gained: bool


class TaskResult(Accuracies, Measured):
    task: str
    longest: int  # tokens read at a stretch
    overlap: float  # the share of the prompts' text that the mixer was trained on
    upper_bound: bool = False  # the setting was chosen on these very items
    groups: dict[str, Accuracies]
    flipped: list[Flip]


class TaskMap(Record):
    heatmap: Sweep  # in its cells, tokens are items and the change is in the error rate, in points
    best: TaskResult
