"""Every kind of job crosses the boundary of ZeroGPU's worker, and keeps its work between calls."""

import itertools
import json
import multiprocessing
import pickle
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest

from recirc_core.data.dataset import HELD_OUT_PASSAGES, TUNING_PASSAGES
from recirc_core.errors import InputError, Paused
from recirc_core.experiments.answer_maps.mapping import map_loops
from recirc_core.experiments.answer_maps.strengths import strength_range
from recirc_core.experiments.answers import questions
from recirc_core.experiments.answers.chat import take_turn
from recirc_core.experiments.context import Context
from recirc_core.experiments.finding.find import find_setting
from recirc_core.experiments.maps.sweep import sweep
from recirc_core.experiments.train import TrainJob
from recirc_core.jobs import Progress, finish, relay
from recirc_core.models import throughput
from recirc_core.results.conversations import Conversation
from recirc_core.results.lists import PromptList
from recirc_core.results.messages import Question
from recirc_core.results.requests import Request
from recirc_core.serving import gpu_worker
from recirc_core.storage.cache import DiskCache, MemoryCache
from recirc_core.training.config import MixerConfig, train_config
from tests.experiments.answer_maps.helpers import asking
from tests.experiments.finding.test_find import OPTIONS, sums
from tests.forking import output_of
from tests.release.record import differences
from tests.serving.helpers import REQUEST, SETTING, changes_by_pair
from tests.serving.small_jobs import KINDS, small_job

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")]
SWEEP = partial(sweep, strength=SETTING.strength, max_tokens=32, window=8)
AMPLE_QUOTA = 10**6
SLICE_SECONDS = 75
SHARE_IN_A_SLICE = 0.7
CLOCK_READINGS_IN_A_STEP = 3


def test_the_offered_models_load_at_the_start_and_nothing_runs(serve, platform, checkpoint):
    service = serve(checkpoint(), checkpoint("phi"), "/no/such/model")
    calls = []
    service.start(before_forking=lambda: calls.append("before forking"))
    phases = [service.state(name).phase for name in service.catalog.names]
    assert phases == ["ready", "ready", "failed"]
    assert not service.has_more_to_show(checkpoint())
    assert calls == ["before forking"]
    assert platform.granted == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_crosses_the_boundary_and_is_free_once_stored(
    space, platform, model, mixer, checkpoint, kind
):
    spec = small_job(kind, mixer)
    expected = finish(spec(Context(model, MemoryCache()))).model_dump()
    assert finish(space.run(checkpoint(), spec)).model_dump() == expected
    calls = len(platform.granted)
    assert finish(space.run(checkpoint(), spec)).model_dump() == expected
    assert len(platform.granted) == calls > 0


@pytest.mark.usefixtures("brief_search")
@pytest.mark.parametrize(
    "spec",
    [
        partial(map_loops, asking=asking(), strength=SETTING.strength),
        partial(strength_range, asking=asking(), loop=SETTING),
        partial(find_setting, questions=sums(20), options=OPTIONS),
    ],
    ids=["map", "strengths", "find"],
)
def test_a_map_for_a_question_is_one_call(space, platform, model, checkpoint, spec):
    expected = finish(spec(Context(model, MemoryCache())))
    assert finish(space.run(checkpoint(), spec)) == expected
    assert len(platform.granted) == 1


def test_a_comparison_is_one_call_sized_to_it(space, platform, model, checkpoint, monkeypatch):
    monkeypatch.setattr(gpu_worker, "exercise", throughput.exercise)
    for length in (4, 90):
        request = Request(prompt="Hello", setting=SETTING, max_new_tokens=length)
        run = finish(space.compare(checkpoint(), request))
    prompt = model.tokenizer.prompt("Hello").ids
    assert run.answers.recirculated.ids[:8] == model.generate(prompt, SETTING, 8)
    with pytest.raises(InputError, match="too long"):
        finish(space.compare(checkpoint(), Request(prompt="🦀" * 600, setting=SETTING)))
    short, long = platform.granted
    assert short < long
    children = multiprocessing.active_children()
    # Servers that other tests have left running are children too, but of another kind.
    assert sum(isinstance(child, multiprocessing.context.ForkProcess) for child in children) == 1


def test_an_endpoints_job_carries_its_visitors_token(space, platform, checkpoint):
    job = space.jobs.follow("client", lambda: space.compare(checkpoint(), REQUEST))
    assert finish(job).score.tokens
    assert len(platform.granted) == 1


@pytest.mark.usefixtures("short_texts")
def test_training_crosses_the_boundary(space, platform, context, checkpoint, tmp_path):
    config = train_config("conditional", steps=4, window=32)
    job = TrainJob(checkpoint(), MixerConfig(4, 1), config, TUNING_PASSAGES, HELD_OUT_PASSAGES)
    spec = partial(job.run, folder=tmp_path / "there", end_here=False)
    trained_there, _ = finish(space.run(checkpoint(), spec))
    trained_here, _ = finish(job.run(context, folder=tmp_path / "here", end_here=False))
    assert trained_there.digest == trained_here.digest
    assert platform.granted


def test_a_conversation_is_read_afresh_in_each_call(start_space, platform, checkpoint):
    name = checkpoint(chats=True)
    space = start_space(name)
    conversation = Conversation(model="tiny", key="a")
    for _ in range(2):
        spec = partial(take_turn, conversation=conversation, request=REQUEST, may_forget=False)
        conversation = finish(space.answer(name, spec, REQUEST))
    second = conversation.turns[1]
    assert max(answer.timing.read_tokens for _, answer in second.answers) == second.prompt_tokens
    assert len(platform.granted) == 2


def is_warm(context):
    context.model.tensor([5])
    yield Progress("Timing")
    return hasattr(context.model, "warmed")


def test_a_sliced_job_starts_on_a_warm_model(space, checkpoint, monkeypatch):
    def exercise(model):
        model.warmed = True
        yield Progress("Warming up")

    monkeypatch.setattr(gpu_worker, "exercise", exercise)
    assert finish(space.run(checkpoint(), is_warm))


class TestInShortSlices:
    @pytest.fixture
    def measure_and_slice(self, platform, model, monkeypatch):
        """Run a job whole and return its result. A slice then lasts for most of that job.

        The worker's clock counts its own readings, so that slices fall alike on any machine.
        """
        platform.quota = AMPLE_QUOTA

        def run(spec):
            steps = []
            result = finish(relay(spec(Context(model, DiskCache(None))), steps.append))
            readings_in_a_slice = SHARE_IN_A_SLICE * len(steps) * CLOCK_READINGS_IN_A_STEP
            seconds = itertools.count(step=SLICE_SECONDS / readings_in_a_slice)
            monkeypatch.setattr(gpu_worker, "time", SimpleNamespace(monotonic=seconds.__next__))
            monkeypatch.setattr(gpu_worker, "TURN_SECONDS", 0)  # Every step is reported.
            return result

        return run

    @pytest.fixture
    def unsliced_changes(self, measure_and_slice):
        heatmap = measure_and_slice(SWEEP)
        return pytest.approx(changes_by_pair(heatmap), abs=1e-2)

    def test_a_long_job_keeps_its_results(self, space, platform, checkpoint, unsliced_changes):
        assert changes_by_pair(finish(space.run(checkpoint(), SWEEP))) == unsliced_changes
        assert len(platform.granted) > 1
        assert platform.refused == []

    def test_a_job_whose_token_expires_goes_on_from_its_work(
        self, space, platform, checkpoint, unsliced_changes
    ):
        platform.extra_seconds = platform.token_seconds + 1
        pauses = []
        heatmap = None
        while heatmap is None and len(pauses) < 20:
            platform.click()
            try:
                heatmap = finish(space.run(checkpoint(), SWEEP))
            except Paused as pause:
                pauses.append(str(pause))
        assert len(platform.granted) == len(pauses) + 1 > 1
        assert "time is up. What was measured is kept" in pauses[-1]
        assert changes_by_pair(heatmap) == unsliced_changes

    def test_a_list_of_questions_takes_fewer_runs_than_it_has_prompts(
        self, space, platform, checkpoint, measure_and_slice
    ):
        def fresh_job():
            prompts = [Question(prompt=f"Question {number}") for number in range(12)]
            request = REQUEST.model_copy(update={"max_new_tokens": 3})
            nothing_done = PromptList(prompts=12, settings=[SETTING])
            return questions.ListJob(prompts, [SETTING], request, nothing_done, "key")

        def answers(prompt_list):
            return [row.answers.recirculated.ids for row in prompt_list.rows]

        whole = measure_and_slice(fresh_job())
        job = fresh_job()
        sliced = finish(relay(space.run(checkpoint(), job), job.follow))
        assert 1 < len(platform.granted) < 6
        assert answers(sliced) == answers(whole)


@dataclass
class Answered:
    done: int


@dataclass
class SlowList:
    """A job that keeps its work in its partial result, as a list of prompts does."""

    prompts: int
    seconds_each: int
    done: int = 0

    def __call__(self, context):
        yield Progress("Starting", so_far=Answered(self.done))
        for number in range(self.done, self.prompts):
            context.model.tensor([5])
            for _ in range(self.seconds_each):
                gpu_worker.time.now += 1
                yield Progress("Writing", so_far=Answered(number))
            yield Progress("Answered", so_far=Answered(number + 1))
        yield Progress("Last", so_far=Answered(self.prompts))
        return self.prompts


class TestWorkInAPartialResult:
    @pytest.fixture
    def run_list(self, space, platform, checkpoint, monkeypatch):
        """Run a `SlowList` on a clock that only the job moves, and return all its progress."""
        clock = SimpleNamespace(now=0)
        clock.monotonic = lambda: clock.now
        monkeypatch.setattr(gpu_worker, "time", clock)
        platform.quota = AMPLE_QUOTA

        def run(job):
            arrived = []

            def record(progress):
                arrived.append(progress)
                if progress.so_far:
                    job.done = progress.so_far.done

            assert finish(relay(space.run(checkpoint(), job), record)) == job.prompts
            return arrived

        return run

    def test_a_minute_takes_one_run_and_its_last_progress_arrives(self, run_list, platform):
        arrived = run_list(SlowList(prompts=20, seconds_each=3))
        assert len(platform.granted) == 1
        assert arrived[-1].label == "Last"

    def test_each_prompt_is_answered_once(self, run_list, platform):
        arrived = run_list(SlowList(prompts=20, seconds_each=10))
        answered = [progress.so_far.done for progress in arrived if progress.label == "Answered"]
        assert answered == list(range(1, 21))
        assert len(platform.granted) == 3

    def test_a_resumed_list_that_gets_no_further_spends_one_run(self, run_list, platform):
        with pytest.raises(InputError, match="gave nothing that could be kept"):
            run_list(SlowList(prompts=20, seconds_each=100, done=5))
        assert len(platform.granted) == 1

    def test_a_shortened_slice_that_gets_no_further_waits_for_quota(self, run_list, platform):
        platform.used = platform.quota - 30
        with pytest.raises(Paused, match="s left"):
            run_list(SlowList(prompts=20, seconds_each=30))
        assert len(platform.granted) == 1


def test_under_the_platforms_cuda_emulation_no_tensor_is_on_the_wrong_device(
    checkpoint, context, mixer, tmp_path
):
    """`spaces` makes CPU tensors pass for a GPU's, and raises an error where the two kinds meet.

    It patches torch for good, so it needs a process of its own.
    """
    jobs = [
        small_job("score", mixer, max_tokens=140),
        small_job("Looping control", mixer, max_tokens=16),
        small_job("Contextualization", mixer),
        small_job("ripple", mixer),
    ]
    (tmp_path / "jobs").write_bytes(pickle.dumps(jobs))
    command = ["-m", "tests.serving.emulated_cuda", checkpoint(), tmp_path / "jobs"]
    results = json.loads(output_of(command, tmp_path))

    def may_differ(path):
        # An accelerator takes larger chunks, so its rounds are not the CPU's.
        return path.endswith("provenance.device") or ".rounds" in path

    for job, result in zip(jobs, results, strict=True):
        on_the_cpu = finish(job(context)).model_dump(mode="json")
        differing = {path: values for path, *values in differences(on_the_cpu, result)}
        assert differing
        assert {path: values for path, values in differing.items() if not may_differ(path)} == {}
