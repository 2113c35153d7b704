import assert from "node:assert/strict";
import { test } from "node:test";
import { fragmentOf, viewFrom } from "../../assets/scripts/explorable/address.js";

const prompt = { opening: { source: 4, destination: 1, alpha: 0.4 }, alphas: [-0.1, 0, 0.4] };
const contents = { layers: 6, prompts: [prompt, prompt], tour_steps: 5 };
const opening = { prompt: 1, source: 4, destination: 1, alpha: 0.4, tour: null };

test("a view comes back from its own address", () => {
  const view = { prompt: 2, source: 5, destination: 0, alpha: -0.1, tour: 3 };
  assert.deepEqual(viewFrom(fragmentOf(view), contents), { view, notice: "" });
  assert.deepEqual(viewFrom("", contents), { view: opening, notice: "" });
});

test("what was not recorded gives the opening view, and a notice", () => {
  const fragments = ["#source=6", "#source=2.5", "#destination=-1", "#alpha=much", "#prompt=3"];
  for (const fragment of fragments) {
    const { view, notice } = viewFrom(fragment, contents);
    assert.deepEqual(view, opening);
    assert.match(notice, /^The address names/);
  }
});
