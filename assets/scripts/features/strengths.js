// The strength slider that answers. Every strength was measured ahead, so a drag asks no server.
import { set, values } from "../controls.js";
import { on, onChange } from "../dom.js";
import { entries } from "../history.js";
import { keepResultAs, start } from "../jobs.js";
import { contentsOf } from "../panel-contents.js";
import { entryAround, leaveHistory, onClick } from "../results.js";
import { setUndoably } from "../undo.js";
import { afterComparison, isUpToDate } from "./question.js";

const KIND = "strengths";
const SLIDER = ".strength-range input";
const KEY_STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };

/** The strength that each range shows, by the id of its entry. */
const shownAlphas = new Map();

const alphasOf = (range) => [...range.querySelectorAll(".reading")].map(alphaOf);
const alphaOf = (element) => Number(element.dataset.alpha);
const idOf = (range) => range.closest("[data-entry]").dataset.entry;

export function wire() {
  afterComparison(KIND, () => {
    if (isOnePlainLoop() && !isUpToDate(KIND, ["source", "destination"])) start(KIND);
  });
  on("input", SLIDER, (slider) => moveTo(slider.closest(".strength-range"), slider.valueAsNumber));
  on("keydown", SLIDER, stepByKey);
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

/** Says whether the setting is the paper's one loop with nothing else changed, as a range's is. */
function isOnePlainLoop() {
  const { method, other_loops: otherLoops, passes, beta, ramp } = values;
  return method === "Fixed" && !otherLoops && passes === 1 && Number(beta) === 1 && ramp === 0;
}

/** Shows the measured strength that is nearest, and in the panel makes it the setting. */
function moveTo(range, wanted) {
  const distance = (alpha) => Math.abs(alpha - wanted);
  const [nearest] = alphasOf(range).sort((first, second) => distance(first) - distance(second));
  shownAlphas.set(idOf(range), nearest);
  if (range.closest("recirc-panel")) set({ ...JSON.parse(range.dataset.setting), alpha: nearest });
  show(range);
}

function stepByKey(slider, event) {
  const step = KEY_STEPS[event.key];
  if (!step) return;
  event.preventDefault();
  const range = slider.closest(".strength-range");
  const alphas = alphasOf(range);
  const next = alphas[alphas.indexOf(shownAlpha(range)) + step];
  if (next !== undefined) moveTo(range, next);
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
  const { source, destination } = JSON.parse(range.dataset.setting);
  const isPicked = source === values.source && destination === values.destination;
  const follows = isPicked && range.closest("recirc-panel") && !Number(range.dataset.opensOn);
  if (follows && alphasOf(range).includes(values.alpha)) return values.alpha;
  return shownAlphas.get(idOf(range)) ?? Number(range.dataset.opensOn);
}

function showAllRanges() {
  for (const range of document.querySelectorAll(".strength-range")) show(range);
}

function show(range) {
  const alpha = shownAlpha(range);
  shownAlphas.set(idOf(range), alpha);
  for (const part of range.querySelectorAll("[data-alpha]")) {
    part.classList.toggle("at", alphaOf(part) === alpha);
  }
  const slider = range.querySelector("input");
  slider.value = alpha;
  slider.ariaValueText = range.querySelector(".reading.at p").textContent.trim();
}
