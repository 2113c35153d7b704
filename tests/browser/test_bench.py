"""The benchmark's parts that drive the page still fit it. Their timings are not judged here."""

import json

from tests.forking import output_of


def test_the_benchmark_times_a_click_beside_the_models_own_work(checkpoint, tmp_path):
    # Playwright allows one driver in a thread, and this process has its own.
    command = ["-m", "recirc_core.bench", "--model", checkpoint(), "--parts", "click", "--json"]
    options = ["--source", 4, "--destination", 1, "--tokens", 20, "--repeats", 1]
    output = json.loads(output_of([*command, *options], tmp_path))
    for candidate in ("page", "the model's own work"):
        assert 0 < output["first-word"][candidate] <= output["whole-result"][candidate]
