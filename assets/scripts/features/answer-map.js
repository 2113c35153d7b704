// The map for a question: starting it after a comparison or for a picked word, and comparing at a
// click on it.
import { set, values, watchControls } from "../controls.js";
import { byId, on, onChange, setHtml } from "../dom.js";
import { featureOf } from "../features.js";
import { start } from "../jobs.js";
import { entryAround, leaveHistory, onClick } from "../results.js";
import { ask } from "../server.js";
import { onTokenPicked } from "../tokens.js";
import { setUndoably } from "../undo.js";
import { showPreview } from "./previewing.js";
import { afterComparison, CONTRAST_CONTROLS, isUpToDate } from "./question.js";

const KIND = "answer_map";
/** A contrast is a place in one answer, and means nothing once one of these has changed. */
const WHAT_A_CONTRAST_IS_OF = ["model", "prompt", "answer_start"];

export function wire() {
  afterComparison(KIND, () => {
    if (!isUpToDate(KIND, [])) start(KIND);
  });
  // loop-picking.js has set the controls by now.
  on("recirc-pick", `#${KIND}-panel .result`, compareAtPickedCell);
  onClick("[data-start]", startFromResult);
  watchControls(dropOutdatedContrast);

  onTokenPicked("alternatives", showAlternatives, { followsArrows: true });
  on("click", "[data-toward]", (button) =>
    mapToward(button.form, JSON.parse(button.dataset.toward)),
  );
  on("submit", ".alternatives form", (form, event) => {
    event.preventDefault();
    mapToward(form, form.elements.toward.value.trim());
  });
  onChange(() => queueMicrotask(offerNewStrength));
}

/** Maps the question, and brings the map into sight. */
export function startJob(kind, overrides = {}) {
  set(featureOf(kind).tabs);
  start(kind, overrides);
  byId(`${kind}-panel`).scrollIntoView({ block: "nearest" });
}

function compareAtPickedCell(result, { detail }) {
  const cell = result.querySelector(
    `.loop-grid [data-loop="${detail.source} ${detail.destination}"]`,
  );
  const group = result.querySelector(`[data-lights="${cell.dataset.group}"]`);
  const previewed = showPreview(result.dataset.entry, group?.dataset.answer);
  if (!result.closest(".borrowed")) start("compare", { previewed });
}

/** Starts the job in a button's `data-start` with its `data-flag`, for its own result's question. */
async function startFromResult(button) {
  const entry = await entryAround(button);
  leaveHistory();
  setUndoably({ ...entry.controls, tab: "Compare" });
  start(button.dataset.start, { [button.dataset.flag]: true });
}

function dropOutdatedContrast(names, before) {
  const isNewAnswer = WHAT_A_CONTRAST_IS_OF.some((name) => values[name] !== before[name]);
  const hasContrast = CONTRAST_CONTROLS.some((name) => values[name]);
  if (!isNewAnswer || !hasContrast || names.includes("map_lead")) return;
  set(Object.fromEntries(CONTRAST_CONTROLS.map((name) => [name, ""])));
}

/** Opens, below the answers, the words that could stand in a picked token's place. */
async function showAlternatives(token, index) {
  const { side } = token.closest("[data-side]").dataset;
  const html = await ask("alternatives", { entry: await entryAround(token), side, index });
  if (!token.classList.contains("picked")) return;
  const result = token.closest(".result");
  for (const other of result.querySelectorAll(".answers .picked")) {
    other.classList.toggle("picked", other === token);
  }
  setHtml(result.querySelector(".alternatives"), html);
}

function mapToward(form, word) {
  if (!word) return;
  leaveHistory();
  setUndoably({ ...JSON.parse(form.dataset.values), map_toward: word });
  startJob(KIND);
}

function offerNewStrength() {
  const offer = byId(`${KIND}-panel`)?.querySelector("[data-unless-alpha]");
  if (!offer) return;
  const hasStrength = values.method === "Fixed" && typeof values.alpha === "number" && values.alpha;
  const isOther = values.alpha !== Number(offer.dataset.unlessAlpha);
  offer.hidden = !(hasStrength && isOther) || Boolean(offer.closest(".earlier, .borrowed"));
}
