"""What the page and the endpoints call to run an experiment on an offered model.

A *comparison* writes a plain and a recirculated answer. A *spec* is a function that makes a job
from a loaded model's `Context`. The *worker* is the scheduler's one thread that computes.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

from recirc_core.experiments.answers.compare import run_request
from recirc_core.experiments.answers.completing import complete
from recirc_core.experiments.context import JobSpec
from recirc_core.jobs import Job, Progress, Result, relay
from recirc_core.models import hardware
from recirc_core.results.completions import CompletionRequest, Completions
from recirc_core.results.requests import Request
from recirc_core.results.runs import Run
from recirc_core.serving import training_folders
from recirc_core.serving.catalog import Catalog
from recirc_core.serving.config import server_config
from recirc_core.serving.gpu_time import Need, comparison_need, completion_need
from recirc_core.serving.idle import IdleWork
from recirc_core.serving.job_table import JobTable
from recirc_core.serving.model_pool import ModelPool
from recirc_core.serving.out_of_memory import explaining_memory
from recirc_core.serving.scheduler import (
    RUNNING_PER_QUEUE,
    RUNNING_WITH_SHARED_STEPS,
    TURN_SECONDS,
    Priority,
    Scheduler,
)
from recirc_core.serving.slot import NoRoom
from recirc_core.serving.visitors import current_visitor, tag_of
from recirc_core.serving.zero_gpu import ZeroGpu
from recirc_core.settings import check_layers
from recirc_core.storage.cache import DiskCache, VisitorCache

# A comparison within both of these limits goes before other jobs.
QUICK_PROMPT_CHARACTERS = 4000
QUICK_ANSWER_TOKENS = 256
# A quick comparison with no more than this takes little memory, and is likely to share its steps.
SHORT_PROMPT_CHARACTERS = 1000
# A job whose model was unloaded for a comparison waits until none has run for this long. Otherwise
# a visitor who is trying prompts would wait for their own model to load each time.
PAUSE_SECONDS = 30


@dataclass(frozen=True)
class ModelState:
    """How a model stands, with a sentence for the visitor."""

    phase: Literal["loading", "ready", "failed"]
    text: str


_LOADS_WHEN_NEEDED = ModelState("ready", "It loads when it is needed.")


class Service:
    """The offered models, and the jobs that run on them. Any thread but the worker may use it.

    Its jobs do nothing until they are iterated.
    The page and the endpoints have `jobs` iterate it, on a thread that knows its visitor.
    """

    def __init__(self, catalog: Catalog, scheduler: Scheduler | None = None) -> None:
        self.catalog = catalog
        self.jobs = JobTable()
        self._cache = DiskCache.default()
        self._scheduler = scheduler or Scheduler()
        self.pool = ModelPool(
            self._scheduler,
            on_load=lambda provenance: catalog.info(provenance.model).read_preset(provenance),
        )
        self._zero_gpu = ZeroGpu(self.pool, self._scheduler) if hardware.on_zero_gpu() else None
        self._idle = IdleWork(catalog, self.pool, self._scheduler, self._cache)
        # On ZeroGPU every moment of computing is charged to a visitor.
        self._works_when_idle = server_config().idle_work and self._zero_gpu is None

    def start(self, before_forking: Callable[[], None] = lambda: None) -> None:
        """Begin to load the default model in the background. On ZeroGPU, load all models now.

        Only on ZeroGPU is `before_forking` called, so that the forked processes inherit its
        imports.
        """
        if self._zero_gpu:
            before_forking()
            self.pool.load_permanently(self.catalog.names)
        self.pool.request(self.catalog.default.name)
        if self._works_when_idle:
            self._idle.start()

    def close(self) -> None:
        self._idle.close()

    def load(self, name: str) -> Job[None]:
        """Load a model, and do nothing with it."""
        self.catalog.check_offered(name)
        yield from self.pool.request(name).wait_until_loaded()

    def compare(self, name: str, request: Request, choices: Sequence[str] = ()) -> Job[Run]:
        """Answer a prompt plainly and recirculated, and give the odds of any `choices`."""
        spec = partial(run_request, request=request, choices=choices)
        return self.answer(name, spec, request)

    def answer(
        self, name: str, spec: JobSpec[Result], request: Request, history: int = 0
    ) -> Job[Result]:
        """Run a job that writes the answers to `request`. Such a job can't resume.

        `history` is the number of characters that come before the request in its conversation.
        """
        layers = self.catalog.info(name).layers
        check_layers(request.setting.source, layers)
        priority = _priority_of(request.characters, request.max_new_tokens)
        need = comparison_need(request, layers, history)
        return self._run_whole(name, spec, priority, need, request.characters + history)

    def complete(self, name: str, request: CompletionRequest) -> Job[Completions]:
        """Answer prompts under one setting, or under none. This can't resume either."""
        need = completion_need(request, self.catalog.info(name).layers)
        priority = _priority_of(request.characters, request.most_tokens)
        spec = partial(complete, request=request)
        return self._run_whole(name, spec, priority, need, request.characters)

    def _run_whole(
        self, name: str, spec: JobSpec[Result], priority: Priority, need: Need, characters: int
    ) -> Job[Result]:
        if self._zero_gpu:
            return self._zero_gpu.run(name, spec, priority, self._visitors_cache(), whole_need=need)
        is_short = priority == "quick" and characters <= SHORT_PROMPT_CHARACTERS
        return self._run_in_turns(name, spec, priority, comparing=True, is_short=is_short)

    def run(self, name: str, spec: JobSpec[Result], priority: Priority = "long") -> Job[Result]:
        """Run a job that can resume: called again, `spec` goes on from what it has kept."""
        self.catalog.check_offered(name)
        if self._zero_gpu:
            job = self._zero_gpu.run(name, spec, priority, self._visitors_cache())
        else:
            job = self._run_between_comparisons(name, spec, priority)
        if priority == "long":
            job = self.jobs.share_fairly(job)
        return (yield from job)

    def run_between_turns(self, function: Callable[[], Result]) -> Result:
        """Call a function on the worker, and wait for its result.

        This is for long stretches of plain Python, which on another thread would hold the GIL
        against a timed step.
        """
        return self._scheduler.call(function)

    def state(self, name: str) -> ModelState:
        slot = self.pool.slots.get(name)
        if slot is None or isinstance(slot.error, NoRoom):
            return _LOADS_WHEN_NEEDED
        if slot.error:
            return ModelState("failed", str(slot.error))
        if slot.model is None and slot.abandoned:
            return _LOADS_WHEN_NEEDED
        if slot.model is None:
            return ModelState("loading", "It is loading.")
        text = f"Running on {slot.device_and_dtype}."
        if self.has_more_to_show(name) and self.catalog.info(name).lacks_heatmap:
            text += " Its map fills in while the server is idle."
        return ModelState("ready", text)

    def has_more_to_show(self, name: str) -> bool:
        """Whether this model is still loading, or what its page opens with is being prepared."""
        slot = self.pool.slots.get(name)
        if slot is None or slot.error:
            return False
        if not slot.settled.is_set():
            return True
        return self._works_when_idle and not slot.prepared

    def forget_visitor(self, owner: Hashable) -> None:
        """Stop a visitor's jobs, and delete their results and all that was computed for them."""
        self.jobs.forget(owner)
        visitor = tag_of(owner)

        def delete() -> None:
            self._cache.forget(visitor)
            self.pool.prefixes.forget(visitor)

        # On the worker, this comes after the last turn of the stopped jobs.
        self.run_between_turns(delete)

    def remove_expired(self) -> None:
        """Delete the results, cache entries and trainings that have been kept for long enough."""
        self.jobs.remove_expired()
        self._cache.remove_expired()
        training_folders.remove_old()

    def _visitors_cache(self) -> DiskCache:
        return VisitorCache(self._cache, current_visitor.get())

    def _run_between_comparisons(
        self, name: str, spec: JobSpec[Result], priority: Priority
    ) -> Job[Result]:
        """Run the job in turns. Whenever it loses its model's room, pause and begin it again."""
        while True:
            with suppress(NoRoom):
                return (yield from self._run_in_turns(name, spec, priority, comparing=False))
            while not self._wait_a_turn_to_resume(name):
                yield Progress(
                    "Paused while visitors use another model, since the memory holds only one"
                )

    def _wait_a_turn_to_resume(self, name: str) -> bool:
        """Return whether the model is back, or the comparisons that took its room have ceased."""

        def may_resume() -> bool:
            if self.pool.holds(name):
                return True
            return not self.pool.others_compared_within(name, PAUSE_SECONDS)

        with self.pool.changed:
            return self.pool.changed.wait_for(may_resume, TURN_SECONDS)

    def _run_in_turns(
        self,
        name: str,
        spec: JobSpec[Result],
        priority: Priority,
        comparing: bool,
        is_short: bool = False,
    ) -> Job[Result]:
        """Load the model and run the job on the worker. Raises `NoRoom` if the model must go."""
        self._idle.postpone()
        slot = self.pool.request(name, comparing)
        yield from slot.wait_until_loaded()

        def keep_model_in_use(progress: Progress) -> Progress:
            slot.loaded_model()  # This raises an error once the model has been unloaded.
            slot.mark_used(comparing)
            self._idle.postpone()
            return progress

        prefixes = self.pool.prefixes.for_visitor(current_visitor.get())
        job = explaining_memory(slot.job(spec, self._visitors_cache(), prefixes))
        shares_steps = is_short and slot.loaded_model().shares_steps
        places = RUNNING_WITH_SHARED_STEPS if shares_steps else RUNNING_PER_QUEUE
        turns = self._scheduler.run(job, priority, places)
        return (yield from relay(turns, keep_model_in_use))


def _priority_of(prompt_characters: int, answer_tokens: int) -> Priority:
    is_short = prompt_characters <= QUICK_PROMPT_CHARACTERS and answer_tokens <= QUICK_ANSWER_TOKENS
    return "quick" if is_short else "medium"
