// Picking a setting by a click on a chart, and outlining the present loops on every map.
//
// A loop is a pair of layers with a strength. A preset is a ready-made setting of one or more
// loops.
import { markLoops } from "./chart.js";
import { pick, set, values } from "./controls.js";
import { on, onChange } from "./dom.js";
import { presets } from "./status.js";

const PAPERS_SINGLE_LOOP = { other_loops: "", passes: 1, alpha: 0.07, beta: "1", ramp: 0 };

let isEditingLoops = false; // whether the visitor has changed the loops since choosing a preset

export function wireLoopPicking() {
  on("click", "#loops-slot button, #preset", (target) => {
    isEditingLoops = target.id !== "preset";
  });
  // A chart's event carries the controls' values for the point that was clicked.
  on("recirc-pick", "recirc-panel .result", (result, { detail }) => {
    if (result.closest(".borrowed")) return; // Another model's loop means nothing for this one.
    // A click replaces a preset of several loops, unless the visitor has begun to edit those.
    // This prompt shows from a press of "Add a loop" until the new loop is picked.
    const isAddingLoop = document.querySelector("#add-loop-slot .standing");
    const reset = isEditingLoops || isAddingLoop ? {} : valuesWithoutPreset();
    set({ ...reset, ...detail, model: result.dataset.model });
  });
  onChange(() => markLoops(values.model, presentLoops()));
}

/**
 * If the setting comes from a preset of several loops, returns the changes that make it the paper's
 * single loop. A value that the visitor has changed from the preset's is left alone.
 */
function valuesWithoutPreset() {
  if (!values.other_loops) return {};
  const preset = presets().find((candidate) => candidate.other_loops === values.other_loops);
  if (!preset) return {};
  const untouched = Object.keys(PAPERS_SINGLE_LOOP).filter((name) => values[name] === preset[name]);
  return pick(untouched, PAPERS_SINGLE_LOOP);
}

/** Returns the loops to outline, each as an array that begins with its source and destination. */
function presentLoops() {
  if (values.method !== "Fixed") return [];
  const otherLoops = values.other_loops.split(",").map((loop) => loop.split(":").map(Number));
  return [[values.source, values.destination], ...otherLoops];
}

/** Returns the controls' loop if it is one that this result's map could show, or else null. */
export function pickedLoopIn(result) {
  const isShown = result.dataset.model === values.model && values.method === "Fixed";
  return isShown ? values : null;
}
