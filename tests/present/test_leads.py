"""A result's opening sentence claims no more than its figures show."""

import pytest

from recirc_core.present import leads
from recirc_core.results.effects import Change, FeedbackControl, TemperatureControl


def change(percent, reach):
    return Change(
        tokens=1000,
        change_percent=percent,
        interval_percent=None if reach is None else (percent - reach, percent + reach),
        plain_perplexity=20,
        recirculated_perplexity=20 + percent / 5,
    )


GAIN = change(-0.24, 0.1)
NOISE = change(-0.24, 0.3)


@pytest.mark.parametrize(
    ("measured", "ending"),
    [
        (change(-5, None), "That takes about 100 words."),
        (NOISE, "makes no clear difference to how well the model predicts this text."),
        (GAIN, "about 0.24% better, which is more than chance explains."),
        (change(120, 9), "about 120% worse, which is more than chance explains."),
    ],
)
def test_a_size_is_given_only_beyond_chance(measured, ending):
    assert leads.prediction(measured).endswith(ending)


def test_a_gain_that_either_control_explains_says_so():
    def lead(after_temperature, after_control):
        temperature = TemperatureControl(
            temperature=1, alone_percent=0, remaining=after_temperature
        )
        control = FeedbackControl(alone=NOISE, remaining=after_control, after_temperature=GAIN)
        return leads.prediction(GAIN, temperature, control)

    assert "simpler change" in lead(NOISE, GAIN)
    assert "simpler change" in lead(GAIN, NOISE)
    assert "simpler change" not in lead(GAIN, GAIN)
