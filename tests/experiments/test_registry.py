"""What declaring the experiments imports, and what it leaves for later."""

import importlib
import pickle
import sys
from unittest import mock

import pytest

from recirc_core.registry.experiment import all_experiments, type_and_help
from tests.forking import output_of

SLOW_PACKAGES = ["datasets", "lm_eval", "textblob"]
LIST_IMPORTED = f"""
import sys
from recirc_core.registry.experiment import all_experiments

all_experiments()
print([name for name in {SLOW_PACKAGES} if name in sys.modules])
"""


def test_every_experiment_has_help_and_can_be_sent_to_another_process():
    for experiment in all_experiments():
        received = pickle.loads(pickle.dumps(experiment.function))
        assert received.__doc__ == experiment.function.__doc__
        assert received.__doc__.endswith(".")


def test_an_option_has_the_help_of_its_annotation_and_none_if_it_is_no_flag():
    (tune,) = (experiment for experiment in all_experiments() if experiment.name == "tune")
    options = {option.name: type_and_help(option) for option in tune.options}
    assert options["max_loops"] == (int, "The most loops that the winner may have.")
    assert options["strength"][1] == ""
    assert options["describe"][1] is None


@pytest.mark.slow
def test_slow_imports_wait_until_they_are_asked_for(tmp_path):
    assert output_of(["-c", LIST_IMPORTED], tmp_path).strip() == "[]"


@pytest.mark.slow
def test_slow_imports_can_be_made_before_a_job_takes_its_turn():
    with mock.patch.object(importlib, "import_module", wraps=importlib.import_module) as importing:
        for experiment in all_experiments():
            experiment.import_modules()
    requested = {call.args[0] for call in importing.call_args_list}
    # The module of the harness's tasks is the one that imports `datasets`.
    slow = {"lm_eval.evaluator", "recirc_core.experiments.paper.harness.tasks", "textblob.en"}
    assert slow <= requested
    assert slow <= sys.modules.keys()
