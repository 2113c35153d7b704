"""The app as most browser tests run it: with a gate before its worker, and with less to read.

What the page does with a result does not depend on how much text went into it. A tiny model reads
one byte as a token, so the usual budgets would keep each test waiting for no gain.
"""

from unittest import mock

from tests.brief_search import SMALLER
from tests.browser import gate
from tests.browser.helpers import running_app

FEW_ITEMS = 4


def gated_app(home, *models, **options):
    """Serve these models with no idle work. A `Gate` on the same `home` holds their jobs."""
    environment = {"RECIRC_MODELS": ",".join(models), "RECIRC_IDLE_WORK": "off"}
    return running_app(home, ["-m", __name__], fresh=False, **environment | options)


def shrink_budgets():
    # Each is shrunk before the import of any module that copies it.
    smaller_budgets = {
        "recirc_core.experiments.answer_maps.posing.SENTENCE_TOKENS": 6,
        "recirc_core.experiments.maps.sweep.QUICK_SCREEN_TOKENS": 256,
        "recirc_core.experiments.maps.screen_check.CHECKED_TOKENS": 128,
        "recirc_core.experiments.maps.race.LOOPS_TRIED": 1,
        "recirc_core.experiments.maps.tune.MORE_TEXT": 2,
        "recirc_core.experiments.train.PAGE_HELD_OUT_TOKENS": 300,
        "recirc_core.experiments.inside.tour.SCORED_TOKENS": 300,
        "recirc_core.serving.scheduler.LONG_JOBS_PAUSE_SECONDS": 0.2,
        "recirc_core.ui.features.compare.PAGE_ANSWER_TOKENS": 12,
        "recirc_core.ui.features.judge.DEFAULT_LIST_ANSWER_TOKENS": 12,
        "recirc_core.ui.features.score._DEFAULT_TOKENS": 512,
    }
    for name, budget in (smaller_budgets | SMALLER).items():
        mock.patch(name, budget).start()


def lend_no_showcases():
    """Have the page open empty, since a borrowed map has 435 buttons that slow every check."""
    from recirc_core.results.showcases import Showcases

    none = Showcases.model_construct(tried=())
    mock.patch("recirc_core.ui.opening.shipped_showcases", return_value=none).start()


def shrink_search():
    from recirc_core.experiments.maps import race
    from recirc_core.experiments.maps.tune import tune

    race.HEATS = (race.Heat(4, 1), race.Heat(2, 1))
    tune.__kwdefaults__ |= {"max_loops": 2, "max_passes": 1, "task_limit": 1}


def shrink_page_entries():
    from recirc_core.registry.experiment import all_experiments

    largest_options = {"limit": FEW_ITEMS, "max_tokens": 200, "samples": 6, "max_new_tokens": 4}
    for experiment in all_experiments():
        for entry in experiment.pages:
            for name in entry.options.keys() & largest_options.keys():
                entry.options[name] = min(entry.options[name], largest_options[name])


if __name__ == "__main__":
    shrink_budgets()
    lend_no_showcases()
    shrink_search()
    shrink_page_entries()
    gate.main()
