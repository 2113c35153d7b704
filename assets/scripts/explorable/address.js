// A *view* is what an explorable shows: a prompt, counted from one, a loop and a strength, or else a
// step of the tour. The address keeps it, as in #source=12&destination=5&alpha=0.25.
import { nearestAlpha } from "../strength-slider.js";

/**
 * Returns the view that an address's fragment asks for, and a `notice` if that was not recorded.
 * `contents` lists what was.
 */
export function viewFrom(fragment, contents) {
  const asked = new URLSearchParams(fragment.replace(/^#/, ""));
  const numberOf = (name) => (asked.get(name)?.trim() ? Number(asked.get(name)) : undefined);

  const askedPrompt = numberOf("prompt") ?? 1;
  const prompt = contents.prompts[askedPrompt - 1] ? askedPrompt : 1;
  const { opening, alphas } = contents.prompts[prompt - 1];
  const wanted = {
    source: numberOf("source") ?? opening.source,
    destination: numberOf("destination") ?? opening.destination,
    alpha: numberOf("alpha") ?? opening.alpha,
  };
  const { source, destination } = isLoop(wanted, contents.layers) ? wanted : opening;
  const alpha = Number.isFinite(wanted.alpha) ? nearestAlpha(alphas, wanted.alpha) : opening.alpha;
  const step = numberOf("tour");
  const tour = Number.isInteger(step) && step >= 1 && step <= contents.tour_steps ? step : null;

  let notice = "";
  if (prompt !== askedPrompt) {
    notice = "The address names a question that was not recorded, so this is the first one.";
  } else if (source !== wanted.source || destination !== wanted.destination) {
    notice = `The address names no loop of this model, so this is ${source}→${destination}.`;
  } else if (alpha !== wanted.alpha) {
    notice = `The address names a strength that was not recorded, so this is ${alpha}.`;
  }
  return { view: { prompt, source, destination, alpha, tour }, notice };
}

function isLoop({ source, destination }, layers) {
  const areWhole = Number.isInteger(source) && Number.isInteger(destination);
  return areWhole && destination >= 0 && source > destination && source < layers;
}

export function fragmentOf({ prompt, source, destination, alpha, tour }) {
  const parts = new URLSearchParams({ source, destination, alpha });
  if (prompt > 1) parts.set("prompt", prompt);
  if (tour) parts.set("tour", tour);
  return `#${parts}`;
}
