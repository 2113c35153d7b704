"""A seeded walk through the page.

After each step no finished result is lost, and each result on show matches its label.
"""

import random
import re
from functools import cache
from pathlib import Path

from playwright.sync_api import expect

from recirc_core import Recirculation
from recirc_core.models.loading import load
from tests.browser.helpers import (
    box,
    history,
    job_in,
    job_row,
    open_panel,
    open_tab,
    press,
    reload,
    start,
    switch_model,
)

SEED = 1
ANSWER_TOKENS = 6
PROMPTS = ["The river", "A bat flew", "Once upon"]
STRENGTHS = ["0.3", "0.6", "0.9"]
PASTED_TEXT = "A few words"
KINDS = ["compare", "map", "score", "curve"]

# It waits and reads in one call, since a result that Undo brings back may arrive between two.
RESULTS_ONCE_DRAWN = """() => {
  const isDrawn = (chart) => {
    return chart.plot.layout?.width === chart.offsetWidth && chart.isDrawDue === false;
  };
  const visible = (selector) => [...document.querySelectorAll(selector)].filter(e => e.offsetWidth);
  if (!visible('recirc-chart').every(isDrawn)) return false;
  return visible('recirc-panel .result').map((result) => {
    const text = (selector) => {
      return [...result.querySelectorAll(selector)].map(part => part.textContent).join('');
    };
    const panel = result.closest('recirc-panel');
    const plot = result.querySelector('recirc-chart')?.plot;
    return {
      kind: panel.dataset.kind,
      finished: !text('.label .badge'),
      outdated: panel.querySelector('.standing').innerText.includes('not for the'),
      model: text('.of-model'),
      setting: text('.of-setting'),
      text: text('.of-text'),
      tokens: text('.tokens .own'),
      answer: text('.token-by-token .recirculated').replaceAll('↵', ''),
      rows: plot?.data?.[1]?.y.length,
      title: plot?.layout?.title?.text,
    };
  });
}"""

load_once = cache(load)


@cache
def answer_of(model_name, setting, prompt):
    """What the engine itself answers, at a setting that is spelt as the page labels it."""
    source, destination, alpha = re.fullmatch(r"(\d+)→(\d+) at (.+)", setting).groups()
    model = load_once(model_name)
    prompt_ids = model.tokenizer.prompt(prompt).ids
    loop = Recirculation(int(source), int(destination), float(alpha))
    return model.tokenizer.decode(model.generate(prompt_ids, loop, ANSWER_TOKENS))


class Walk:
    """A visitor's steps, and what the page must hold after them."""

    def __init__(self, page, models, gate):
        self.page = page
        self.models = models
        self.gate = gate
        self.random = random.Random(SEED)
        self.model = models[0]
        self.ids_in_history = set()
        self.models_of_finished_jobs = []
        self.cases_seen = set()

    def value(self, name):
        return box(self.page, name).input_value()

    def expect_the_models_own_source(self):
        source = "4" if self.model == self.models[0] else "3"
        expect(box(self.page, "source")).to_have_value(source)

    def type_a_prompt(self):
        open_tab(self.page, "Compare")
        box(self.page, "prompt").fill(self.random.choice(PROMPTS))

    def change_the_setting(self):
        other_strengths = [alpha for alpha in STRENGTHS if alpha != self.value("alpha")]
        box(self.page, "alpha").fill(self.random.choice(other_strengths))
        box(self.page, "destination").fill("1" if self.value("destination") == "0" else "0")

    def switch_model(self):
        (self.model,) = set(self.models) - {self.model}
        switch_model(self.page, self.model)
        self.expect_the_models_own_source()

    def switch_tab(self):
        open_panel(self.page, self.random.choice(KINDS))

    def reload(self):
        reload(self.page)

    def finish_a_job(self, kind, disturb):
        self.gate.hold()
        open_panel(self.page, kind)
        start(self.page, kind)
        model = self.model
        expect(job_row(self.page, kind).filter(has_text="Held")).to_be_visible()
        disturb()
        self.check()
        self.gate.release()
        expect(self.page.locator(".job[data-state=running]")).to_have_count(0)
        self.models_of_finished_jobs.append(model)

    def stop_a_job(self):
        self.gate.hold(after="Writing")
        open_panel(self.page, "compare")
        start(self.page, "compare")
        answers = self.page.locator("#compare-panel .live[data-state=running] .answers")
        expect(answers).to_be_visible()
        press(job_in(self.page, "compare"), "Stop")
        expect(job_in(self.page, "compare")).to_contain_text("Stopped")
        self.gate.release()

    def open_any_old_result(self):
        self.open_old_result(self.random.choice(history(self.page).all()))

    def open_old_result(self, row):
        self.model = next(name for name in self.models if name in row.inner_text())
        press(row, "Open")
        expect(self.page.locator("#model-in-brief-slot bdi")).to_have_text(Path(self.model).name)
        self.expect_the_models_own_source()
        self.page.keyboard.press("Escape")

    def delete_and_undo(self):
        rows = history(self.page).all()
        press(self.random.choice(rows), "Delete")
        press(self.page.locator(".notice", has_text="Deleted"), "Undo")
        expect(history(self.page)).to_have_count(len(rows))
        self.page.keyboard.press("Escape")

    def check(self):
        self.check_history()
        checks = {
            "compare": self.check_comparison,
            "map": self.check_map,
            "score": self.check_score,
            "curve": self.check_curve,
        }
        for shown in self.page.wait_for_function(RESULTS_ONCE_DRAWN).json_value():
            assert shown["model"] == self.value("model") == self.model
            # An empty map names no text.
            if shown["finished"] and shown["text"]:
                checks[shown["kind"]](shown)
                self.cases_seen.add((shown["kind"], shown["outdated"]))

    def check_history(self):
        rows = history(self.page)
        expect(rows).to_have_count(len(self.models_of_finished_jobs))
        texts = dict(rows.evaluate_all("rows => rows.map(row => [row.dataset.id, row.innerText])"))
        self.page.keyboard.press("Escape")
        assert texts.keys() >= self.ids_in_history
        self.ids_in_history = set(texts)
        for model in self.models:
            rows_of_model = sum(model in text for text in texts.values())
            assert rows_of_model == self.models_of_finished_jobs.count(model)

    @property
    def pair(self):
        return f"{self.value('source')}→{self.value('destination')}"

    @property
    def setting(self):
        return f"{self.pair} at {self.value('alpha')}"

    def check_comparison(self, shown):
        prompt = shown["tokens"]
        assert prompt in PROMPTS
        assert shown["text"] == f"“{prompt}”"
        assert shown["answer"]
        assert shown["answer"] == answer_of(self.model, shown["setting"], prompt)
        is_current = shown["setting"] == self.setting and prompt == self.value("prompt")
        assert shown["outdated"] != is_current

    def check_map(self, shown):
        assert shown["rows"] == load_once(self.model).stack.depth - 1
        assert shown["outdated"] == (shown["setting"] != f"strength {self.value('alpha')}")

    def check_score(self, shown):
        assert shown["tokens"] == PASTED_TEXT
        assert PASTED_TEXT in shown["text"]
        assert shown["outdated"] == (shown["setting"] != self.setting)

    def check_curve(self, shown):
        assert shown["setting"].endswith(" at each strength")
        assert shown["setting"] in shown["title"]
        assert shown["outdated"] == (not shown["setting"].startswith(self.pair))


def test_random_steps(visit, tiny_app, models, gate):
    page = visit(tiny_app, charts=True)
    walk = Walk(page, models, gate)
    box(page, "max_new_tokens").fill(str(ANSWER_TOKENS))
    walk.type_a_prompt()
    open_panel(page, "score")
    box(page, "own_pasted").fill(PASTED_TEXT)

    # The steps are shuffled and not drawn, so that a short walk takes every one of them.
    disturbances = [walk.switch_model, walk.switch_tab, walk.change_the_setting, walk.reload]
    other_steps = [
        walk.type_a_prompt,
        walk.switch_model,
        walk.stop_a_job,
        walk.open_any_old_result,
        walk.open_any_old_result,
        walk.delete_and_undo,
        walk.change_the_setting,
        walk.switch_tab,
    ]
    for steps in (disturbances, other_steps):
        walk.random.shuffle(steps)
    for kind, disturbance in zip(KINDS, disturbances, strict=True):
        walk.finish_a_job(kind, disturbance)
        walk.check()
        for step in (other_steps.pop(), other_steps.pop()):
            print(f"After {kind}: {step.__name__}")
            step()
            walk.check()

    # Each result is looked at once more: as it was made, and under another setting.
    for row_number in range(len(KINDS)):
        walk.open_old_result(history(page).nth(row_number))
        walk.check()
        walk.change_the_setting()
        walk.check()
    assert walk.cases_seen == {(kind, outdated) for kind in KINDS for outdated in (False, True)}
