// The map and the slider know many answers already. This shows one in the recirculated card at once,
// until a comparison at that setting has caught up.
import { differences, pick } from "../controls.js";
import { byId, changed, onChange } from "../dom.js";
import { find } from "../history.js";
import { entryIn, panelKey } from "../panel-contents.js";
import { QUESTION_CONTROLS } from "./question.js";

const LOOP_CONTROLS = ["source", "destination", "alpha"];

/** The `answer`, the id of the `comparison` that it stands in, and the `controls` that it is for. */
let preview = null;

export function wirePreviewing() {
  // This waits for the view that draws the comparison.
  onChange(() => queueMicrotask(draw));
}

/**
 * Shows an answer that was measured for the entry with this id. Returns whether it could, which is
 * only if the comparison on show is of the same question.
 */
export function showPreview(entryId, answer) {
  const comparison = entryIn(panelKey("compare"));
  const measured = find(entryId);
  const isAlike = (name) => comparison.controls[name] === measured.controls[name];
  const isPossible = answer !== undefined && comparison && QUESTION_CONTROLS.every(isAlike);
  const controls = pick([...QUESTION_CONTROLS, ...LOOP_CONTROLS]);
  preview = isPossible ? { answer, comparison: comparison.id, controls } : null;
  changed();
  return preview !== null;
}

function draw() {
  const panel = byId("compare-panel");
  const comparison = entryIn(panelKey("compare"));
  if (preview?.comparison !== comparison?.id || differences(preview?.controls ?? {}).length) {
    preview = null;
  }
  // At the comparison's own setting, its whole answer is better than a preview.
  const isOtherSetting = panel?.matches(".earlier, .borrowed");
  const box = panel?.querySelector(".shown .preview");
  const isShown = Boolean(preview && isOtherSetting && box);
  panel?.classList.toggle("previewing", isShown);
  if (!isShown) return;

  const given = document.createElement("span");
  given.className = "given";
  given.textContent = comparison.controls.answer_start;
  if (box.textContent !== given.textContent + preview.answer) {
    box.replaceChildren(given, preview.answer);
  }
}
