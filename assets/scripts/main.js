// Opens the page: brings back the visitor's work, and then applies a shared link, if the address
// is one.
import { entered, restoreControls, set, updates, values } from "./controls.js";
import { ignoreDoubleClicks, on, onChange } from "./dom.js";
import { isEmbedded, wireEmbedding } from "./embedding.js";
import { loadFeatureScripts, scriptOf, wireFeatures } from "./features.js";
import { restoreFolds, setFold, wireFolds } from "./folds.js";
import { mendGradioQuirks } from "./gradio-quirks.js";
import { stopLoadingTimer } from "./gradio-timer.js";
import { restoreHistory } from "./history.js";
import { wireHistory } from "./history-view.js";
import { wireJobRows } from "./job-rows.js";
import { restoreJobs, start } from "./jobs.js";
import { wireLoopGrids } from "./loop-grid.js";
import { pickedLoopIn, wireLoopPicking } from "./loop-picking.js";
import { wireModels } from "./models.js";
import { notify } from "./notices.js";
import { wireNumberBoxes } from "./number-boxes.js";
import { restorePanelContents } from "./panel-contents.js";
import { wirePanels } from "./panels.js";
import { wirePreviews } from "./previews.js";
import { wireResults } from "./results.js";
import { app, ask, connect } from "./server.js";
import { wireStatus } from "./status.js";
import { openStorage } from "./storage.js";
import { wireTokens } from "./tokens.js";
import { wireTransfer } from "./transfer.js";
import { setUndoably } from "./undo.js";
import { wireUploads } from "./uploads.js";

/** Runs once, when Gradio has drawn the page. `gradio` has the events that ui/page.py lends. */
export async function open(gradio) {
  await connect(gradio);
  await openStorage(app.login);
  // Gradio's events call the functions in `window.recirc`. See ui/components/form.py.
  window.recirc.updates = updates;
  const [keptValues] = await Promise.all([
    restoreControls(),
    restoreFolds(),
    restoreHistory(),
    restorePanelContents(),
    loadFeatureScripts(),
  ]);
  await restoreJobs();
  Object.assign(window.recirc, { entered, set, setFold, start: startFromButton });
  wirePage();
  await wireModels(keptValues.model);
  await followLink().catch((error) => notify(error.message, { problem: true }));
  if (isEmbedded) wireEmbedding();
  document.body.dataset.ready = "";
  stopLoadingTimer();
}

function startFromButton(kind, overrides) {
  const startJob = scriptOf(kind).startJob ?? start;
  return startJob(kind, overrides);
}

function wirePage() {
  ignoreDoubleClicks();
  wireNumberBoxes();
  wireTextBoxes();
  wireStartButtons();
  wireMethod();
  wireFolds();
  wireUploads();
  wirePanels();
  wireJobRows();
  wireHistory();
  wireResults();
  wireLoopGrids(pickedLoopIn);
  wireLoopPicking();
  wireTokens();
  wireTransfer();
  // These come after the general listeners, and so see what those have made of the same event.
  wireFeatures();
  wireStatus();
  wirePreviews();
  mendGradioQuirks();
}

/** Sets the attribute by which the style sheet shows a fixed setting's controls, or a mixer's. */
function wireMethod() {
  onChange(() => {
    document.body.dataset.method = values.method;
  });
}

async function followLink() {
  const query = new URLSearchParams(location.search);
  // Every shared link has "v", the version of its format.
  if (!query.has("v")) return;
  const address = location.search + location.hash;
  removeLinkFromAddress(query);
  const { controls, notice } = await ask("link", { address });
  setUndoably(controls);
  if (notice) notify(notice);
}

/** Leaves only what says how to show the page, or a reload would undo what the visitor does next. */
function removeLinkFromAddress(query) {
  // Gradio's own parameters, such as "__theme", begin with two underscores.
  const kept = [...query].filter(([name]) => name.startsWith("__") || name === "embed");
  const search = kept.length ? `?${new URLSearchParams(kept)}` : "";
  history.replaceState(null, "", location.pathname + search);
}

function wireStartButtons() {
  for (const [id, [kind, overrides]] of Object.entries(app.jobsOfButtons)) {
    on("click", `#${id}`, () => startFromButton(kind, overrides));
  }
}

/** Hears typing directly, since Gradio misses what is typed in the moment that a box appears. */
function wireTextBoxes() {
  for (const name of app.textBoxes) {
    on("input", `#${name} :is(textarea, input)`, (box) => entered({ [name]: box.value }));
  }
}
