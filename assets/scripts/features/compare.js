// Starting a comparison: by its button, an example, a key, or another token.
import { set, values, watchControls } from "../controls.js";
import { byId, on, onChange, setText } from "../dom.js";
import { find } from "../history.js";
import { dismiss, jobIn, start } from "../jobs.js";
import { panelKey, setContents } from "../panel-contents.js";
import { entryAround, entryIdOf, leaveHistory, onClick } from "../results.js";
import { setUndoably } from "../undo.js";
import { answerStartOf } from "./answer-start.js";
import { wirePreviewing } from "./previewing.js";

const RECORDED_KINDS = ["compare", "answer_map", "strengths"];

export function wire() {
  onClick("[data-example]", runExample);
  onClick("[data-showcase]", showRecording);
  wirePreviewing();
  // This waits for the view that draws the slot.
  onChange(() => queueMicrotask(fillServerAddress));
  onClick("[data-go-on]", goOnFromToken);
  on("keydown", "#prompt textarea", (_, { key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) startJob("compare");
  });
  // The start of one prompt's answer means nothing for another.
  watchControls((names, before) => {
    const hasNewPrompt = values.prompt !== before.prompt;
    if (hasNewPrompt && !names.includes("answer_start")) set({ answer_start: "" });
  });
}

/** Only the browser knows the address by which it reaches the server. */
function fillServerAddress() {
  const place = document.querySelector("[data-server-address]");
  if (place) setText(place, window.gradio_config.root);
}

/** Compares, and brings the answers into sight, which on a phone they would not be. */
export function startJob(kind, overrides = {}) {
  start(kind, overrides);
  const panel = byId("compare-panel");
  const isOutOfSight = panel.getBoundingClientRect().top > innerHeight / 2;
  if (isOutOfSight) byId("prompt").scrollIntoView({ block: "start" });
}

/** A previewed answer is on show already, so the answers are not shown as they are written. */
export function receiveResult(job, entry) {
  return Boolean(job.controls.previewed) && !entry.finished;
}

/** Makes way for a showcase's recording, which comes with the next status. */
function showRecording(button) {
  setUndoably({ ...JSON.parse(button.dataset.showcase), map_tab: "This question" });
  for (const kind of RECORDED_KINDS) {
    const job = jobIn(panelKey(kind));
    if (job) dismiss(job);
    setContents(panelKey(kind), { entry: null, job: null });
  }
}

/** Sets the controls in `data-example`, and compares. `data-only-now` applies to this run only. */
function runExample(button) {
  leaveHistory();
  if (button.closest(".result")) scrollTo(0, 0);
  setUndoably(JSON.parse(button.dataset.example));
  startJob("compare", JSON.parse(button.dataset.onlyNow));
}

/** Compares again. Both models begin as the plain one did, and then take the clicked token. */
async function goOnFromToken(button) {
  if (find(entryIdOf(button)).kind !== "compare") return;
  const entry = await entryAround(button);
  const run = JSON.parse(entry.result);
  if (run.request.messages?.length) {
    throw new Error("Compare holds no earlier turns. Go on with a conversation in Chat.");
  }
  const answerStart = answerStartOf(button, run);
  leaveHistory();
  setUndoably({
    ...entry.controls,
    model: entry.label.model,
    answer_start: answerStart,
    tab: "Compare",
  });
  start("compare");
  byId("prompt").scrollIntoView({ block: "nearest" });
}
