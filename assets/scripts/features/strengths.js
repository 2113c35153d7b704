// The strength slider that answers. Every strength was measured ahead, so a drag asks no server.
import { set, values } from "../controls.js";
import { byId, onChange } from "../dom.js";
import { entries } from "../history.js";
import { keepResultAs, start } from "../jobs.js";
import { contentsOf } from "../panel-contents.js";
import { entryAround, leaveHistory, onClick } from "../results.js";
import { alphasOf, showStrength, wireSliders } from "../strength-slider.js";
import { setUndoably } from "../undo.js";
import { showPreview } from "./previewing.js";
import { afterComparison, isUpToDate } from "./question.js";

const KIND = "strengths";
const LOOP_CONTROLS = ["source", "destination", "beta", "ramp"];
/** A comparison follows once the slider has rested this long. */
const REST_MILLISECONDS = 500;

/** The strength that each range shows, by the id of its entry. */
const shownAlphas = new Map();

let restTimer;

const idOf = (range) => range.closest("[data-entry]").dataset.entry;

export function wire() {
  afterComparison(KIND, () => {
    if (isOneLoop() && !isUpToDate(KIND, LOOP_CONTROLS)) start(KIND);
  });
  wireSliders(moveTo);
  onClick("[data-compare-here]", compareHere);
  // This waits for the views that draw the ranges.
  onChange(() => queueMicrotask(showAllRanges));
}

/**
 * Puts a new range in the place of the panel's last, since every click on the map brings one and
 * they would bury History. One that the visitor has pinned, named or searched for stays.
 */
export async function receiveResult(job, entry, html) {
  const last = entries.get(contentsOf(job.place).entry);
  const isReplaceable = last && !last.pinned && !last.name && "source" in last.controls;
  if (!entry.finished || !isReplaceable) return false;
  shownAlphas.delete(last.id);
  await keepResultAs(last.id, job, entry, html);
  return true;
}

/** Says whether the setting is the paper's, of one loop and one extra pass, as a range's is. */
function isOneLoop() {
  return values.method === "Fixed" && !values.other_loops && values.passes === 1;
}

/** Says whether a range is in its panel and of the present model, and so may set the controls. */
const isLive = (range) => Boolean(range.closest("recirc-panel:not(.borrowed)"));

/** Shows a measured strength. In the panel, that becomes the setting. */
function moveTo(range, alpha) {
  shownAlphas.set(idOf(range), alpha);
  if (isLive(range)) set({ ...JSON.parse(range.dataset.setting), alpha });
  show(range);
  if (!range.closest("recirc-panel")) return;

  const previewed = showPreview(idOf(range), range.querySelector(".reading.at").dataset.answer);
  clearTimeout(restTimer);
  if (previewed && isLive(range)) restTimer = setTimeout(catchUp, REST_MILLISECONDS);
}

/** Compares at the slider's strength, unless the visitor has gone on to something else. */
function catchUp() {
  if (byId("compare-panel").matches(".previewing")) start("compare", { previewed: true });
}

async function compareHere(button) {
  const range = button.closest(".strength-range");
  const { controls } = await entryAround(button);
  leaveHistory();
  const setting = { ...JSON.parse(range.dataset.setting), alpha: shownAlpha(range) };
  setUndoably({ ...controls, ...setting, tab: "Compare" });
  start("compare");
}

/** Returns the page's strength if this range has measured it, or else the one that it last showed. */
function shownAlpha(range) {
  const { source, destination, alpha } = JSON.parse(range.dataset.setting);
  const isPicked = source === values.source && destination === values.destination;
  const isOfSearch = range.querySelector("[data-compare-here]");
  const follows = isPicked && isLive(range) && !isOfSearch;
  if (follows && alphasOf(range).includes(values.alpha)) return values.alpha;
  return shownAlphas.get(idOf(range)) ?? alpha;
}

function showAllRanges() {
  for (const range of document.querySelectorAll(".strength-range")) show(range);
}

function show(range) {
  const alpha = shownAlpha(range);
  shownAlphas.set(idOf(range), alpha);
  showStrength(range, alpha);
}
