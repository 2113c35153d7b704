// Switching model. Each model keeps the setting that it was left with, and nothing that the
// visitor chooses while the server answers is undone.
import { pick, set, values, watchControls, without } from "./controls.js";
import { notify } from "./notices.js";
import { app, ask } from "./server.js";
import { refreshStatus } from "./status.js";
import { get, put } from "./storage.js";
import { examples, isOfShowcase } from "./undo.js";

export const SETTING_CONTROLS = [
  "method",
  "source",
  "destination",
  "alpha",
  "beta",
  "ramp",
  "other_loops",
  "passes",
  "mixer",
];

let modelOfSetting; // the model that the controls' setting is for

/** `keptModel` is the model that the visitor last had, which may no longer be on offer. */
export async function wireModels(keptModel) {
  watchControls((names, before) => {
    if (values.model === before.model) return;
    if (before.model === modelOfSetting) {
      put({ [`setting:${modelOfSetting}`]: pick(SETTING_CONTROLS, before) });
    }
    // A link or a result may set the model and its setting at once, and those values must stay.
    const notSet = SETTING_CONTROLS.filter((name) => !names.includes(name));
    adoptModel(notSet, { opening: false });
  });

  const isGone = keptModel && keptModel !== values.model;
  if (isGone) {
    const text = `${keptModel} is no longer offered here. Its results are still in History.`;
    notify(text, { lasting: true });
  }
  await adoptModel(isGone ? SETTING_CONTROLS : [], { opening: true });
}

/**
 * Tells the server of the chosen model. `controlsToFill` get the values that the model was last
 * left with, or else its defaults. `opening` says that the page is only just loading.
 */
async function adoptModel(controlsToFill, { opening }) {
  const before = { ...values };
  const { model } = before;
  try {
    const offered = await ask("model", { name: model, opening });
    const lastSetting = await get(`setting:${model}`);
    if (values.model !== model) return;

    const untouched = controlsToFill.filter((name) => values[name] === before[name]);
    const changes = pick(untouched, { ...offered.opening, ...lastSetting });
    // Whatever set the method along with the model, such as a link, has chosen the prompt too.
    const mayChangePrompt = controlsToFill.includes("method");
    set({ ...(mayChangePrompt ? exampleForNewModel(offered) : {}), ...changes });
    Object.assign(examples, pick(["prompts", "showcases"], offered));
    modelOfSetting = model;
    refreshStatus();
  } catch (error) {
    notify(error.message, { problem: true });
    const fallback = modelOfSetting ?? app.defaults.model;
    if (values.model === model && model !== fallback) set({ model: fallback });
  }
}

/** Returns the values for the same example in the new model's form. The visitor's own words stay. */
function exampleForNewModel({ opening, prompts, showcases }) {
  if (isOfShowcase(values.prompt)) {
    return without(SETTING_CONTROLS, showcases[values.showcase] ?? opening);
  }
  const prompt = prompts[examples.prompts.indexOf(values.prompt)];
  return prompt ? { prompt } : {};
}
