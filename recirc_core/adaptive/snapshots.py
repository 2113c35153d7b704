"""A learner's state on disk, so that a killed run resumes."""

import json
import time
from collections import defaultdict
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from recirc_core.adaptive.learner import Learner
from recirc_core.engine.steps import relay
from recirc_core.errors import InputError
from recirc_core.experiments import team
from recirc_core.experiments.jobs import Job, Progress
from recirc_core.files import write_atomically
from recirc_core.records import LossCurve

FILE, VERSION = "unfinished.safetensors", "1"
_SHARE_OF_TIME = 0.05


class Snapshots:
    """`run` is whatever decides the result. A snapshot of another run is neither used nor replaced."""

    def __init__(self, folder: Path, learner: Learner, run: object) -> None:
        self.path, self.learner, self.run = folder / FILE, learner, json.dumps(run)
        self._saved_steps, self._due = 0, 0.0

    def restore(self) -> None:
        if not self.path.exists():
            return
        try:
            with safe_open(self.path, "pt") as file:
                notes = file.metadata() or {}
            if (notes.get("version"), notes.get("run")) != (VERSION, self.run):
                raise InputError(
                    f"{self.path.parent} holds an unfinished run with other options, text or model. Repeat that "
                    f"command, choose another folder, or delete {FILE} there."
                )
            self._load(safetensors.torch.load(self.path.read_bytes()), notes["curve"])
        except InputError:
            raise
        except (OSError, SafetensorError, KeyError, RuntimeError, ValueError) as error:
            raise InputError(f"{self.path} is damaged ({error}). Delete it to train from the start.") from error

    def keeping(self, job: Job[None]) -> Job[None]:
        """The job, with a snapshot after each step, or less often if writing is slow."""

        def note(progress: Progress) -> Progress:
            steps = self.learner.steps
            if steps > self._saved_steps and (time.monotonic() >= self._due or steps == self.learner.recipe.steps):
                self._save()
            return progress

        return relay(job, note) if team.leads() else job

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)

    def _save(self) -> None:
        started, learner = time.monotonic(), self.learner
        tensors = {f"weights/{name}": weight.data for name, weight in learner.weights.named_parameters()}
        for index, moments in learner.optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": moment for name, moment in moments.items()}
        notes = {"version": VERSION, "run": self.run, "curve": learner.curve.model_dump_json()}
        write_atomically(self.path, safetensors.torch.save(tensors, notes))
        self._saved_steps, self._due = learner.steps, started + (time.monotonic() - started) / _SHARE_OF_TIME

    def _load(self, tensors: dict[str, Tensor], curve: str) -> None:
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            group, name = key.split("/")
            groups[group][name] = tensor
        learner, weights = self.learner, groups.pop("weights")
        for name, weight in learner.weights.named_parameters():
            weight.data.copy_(weights[name])
        moments = {int(index): state for index, state in groups.items()}
        learner.optimizer.load_state_dict(learner.optimizer.state_dict() | {"state": moments})
        learner.curve = LossCurve.model_validate_json(curve)
        self._saved_steps = learner.steps
