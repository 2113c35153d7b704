"""A search for a setting or a showcase that is short enough for a test."""

from recirc_core.data import showcase_tasks

SMALLER = {
    "recirc_core.experiments.answer_maps.breakdown.SAMPLE_TOKENS": 12,
    "recirc_core.experiments.finding.choosing.OTHER_MULTIPLES": (0.4,),
    "recirc_core.experiments.finding.choosing._FINALISTS": 1,
    "recirc_core.experiments.finding.choosing._LOOPS_FROM_A_RANKING": 1,
    "recirc_core.experiments.finding.find._PROBES_FROM_A_TASK": 1,
    "recirc_core.experiments.finding.showcases.CHOOSING": 2,
    "recirc_core.experiments.finding.showcases.HELD_OUT": 2,
    # Idle time then tries only the task with the shortest questions.
    "recirc_core.serving.first_screen.showcase_tasks": lambda: {
        "yes-or-no": showcase_tasks.showcase_tasks()["yes-or-no"]
    },
}
