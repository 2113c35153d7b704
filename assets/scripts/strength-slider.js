// The slider of a range of strengths, which stops only at those that were measured.
// assets/templates/strengths.html draws it. An explorable uses this file too.
import { on } from "./dom.js";

const SLIDER = ".strength-range input";
const KEY_STEPS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };

const alphaOf = (element) => Number(element.dataset.alpha);

/** Returns the strengths that a range has measured, from the lowest up. */
export const alphasOf = (range) => [...range.querySelectorAll(".reading")].map(alphaOf);

export function nearestAlpha(alphas, wanted) {
  const distance = (alpha) => Math.abs(alpha - wanted);
  return alphas.reduce((best, alpha) => (distance(alpha) < distance(best) ? alpha : best));
}

/** Calls `moveTo(range, alpha)` with a measured strength whenever a slider is moved. */
export function wireSliders(moveTo) {
  on("input", SLIDER, (slider) => {
    const range = slider.closest(".strength-range");
    moveTo(range, nearestAlpha(alphasOf(range), slider.valueAsNumber));
  });
  on("keydown", SLIDER, (slider, event) => {
    const step = KEY_STEPS[event.key];
    if (!step) return;
    event.preventDefault();
    const range = slider.closest(".strength-range");
    const alphas = alphasOf(range);
    const next = alphas[alphas.indexOf(alphaOf(range.querySelector(".reading.at"))) + step];
    if (next !== undefined) moveTo(range, next);
  });
}

/** Puts a range's slider on one of its strengths, and shows what was measured there. */
export function showStrength(range, alpha) {
  for (const part of range.querySelectorAll("[data-alpha]")) {
    part.classList.toggle("at", alphaOf(part) === alpha);
  }
  const slider = range.querySelector("input");
  slider.value = alpha;
  slider.ariaValueText = range.querySelector(".reading.at").textContent.trim();
}
