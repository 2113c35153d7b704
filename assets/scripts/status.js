// Keeps up to date what the server says of the controls: the model's state, the setting's origin,
// the buttons' costs, and the model's ready-made results. See ui/server/status.py.
import { pick, set, update, values, without } from "./controls.js";
import { onChange } from "./dom.js";
import { mixers, remember, unkept } from "./history.js";
import { exampleIds, panelKey } from "./panel-contents.js";
import { app, ask } from "./server.js";
import { fillSlots } from "./slots.js";

const REFRESH_MILLISECONDS = 1000; // while the model loads, or its first results are computed

let lastQuestion = ""; // as JSON
let isAsking = false;
let mustAskAgain = false;
let refreshTimer;
let shownUpdates = {}; // the components' properties as the server last gave them, by name

export function wireStatus() {
  onChange(() => {
    if (JSON.stringify(question()) !== lastQuestion) refreshStatus();
  });
  document.addEventListener("recirc-job-ended", refreshStatus);
}

/** Returns the controls' values for each of the model's presets, as far as the server has said. */
export function presets() {
  const choices = shownUpdates.preset?.choices ?? [];
  return choices.map(([, presetValues]) => JSON.parse(presetValues));
}

/** Returns all that the status depends on. */
function question() {
  return {
    controls: without([...app.largeControls, "prompt"], values),
    mixers: mixers().map(({ name, card }) => [name, card]),
  };
}

/** Asks for the status and shows it. Calls that come meanwhile lead to one more question. */
export async function refreshStatus() {
  mustAskAgain = true;
  if (isAsking) return;
  isAsking = true;
  clearTimeout(refreshTimer);
  while (mustAskAgain) {
    mustAskAgain = false;
    await askOnce();
  }
  isAsking = false;
}

async function askOnce() {
  const parameters = question();
  lastQuestion = JSON.stringify(parameters);
  // Two models may share a stored result, which goes when either has another.
  const known = [...exampleIds.values()].filter((id) => unkept.has(id));
  // A model that can't be had is reported where it is chosen.
  const status = await ask("status", { ...parameters, known }).catch(() => null);
  if (!status) return;
  takeStoredResults(status.stored, parameters.controls);
  if (!mustAskAgain) show(status);
}

/** Notes a model's ready-made results. One that the page has already comes as its id alone. */
function takeStoredResults(storedByKind, controls) {
  for (const [kind, feature] of Object.entries(app.features)) {
    if (!feature.storedName) continue;
    const { id, entry, html } = storedByKind[kind] ?? {};
    const key = panelKey(kind, controls);
    if (exampleIds.get(key) !== id) unkept.delete(exampleIds.get(key));
    if (id) exampleIds.set(key, id);
    else exampleIds.delete(key);
    if (entry) {
      unkept.set(id, entry);
      remember(id, html);
    }
  }
}

function show(status) {
  const { slots, updates, changing } = status;
  fillSlots(slots);
  // A button whose job can't run goes back to its original label.
  for (const [name, label] of Object.entries(app.buttons)) {
    updates[name] = { value: updates[name]?.value ?? label };
  }
  chooseOfferedMixer(updates.mixer.choices.map(([, digest]) => digest));
  updates.mixer.value = values.mixer;

  // Only what is new is sent to Gradio, which would redraw a menu while it is open.
  const isNew = (name) => JSON.stringify(updates[name]) !== JSON.stringify(shownUpdates[name]);
  update(pick(Object.keys(updates).filter(isNew), updates));
  shownUpdates = updates;

  document.dispatchEvent(new CustomEvent("recirc-status", { detail: status }));
  if (changing) refreshTimer = setTimeout(refreshStatus, REFRESH_MILLISECONDS);
}

/** Chooses the first mixer on offer, unless one is in use or one on offer is chosen already. */
function chooseOfferedMixer(offeredDigests) {
  // A mixer that is no longer on offer must not come back by itself when Adaptive is next chosen.
  const isWithdrawn = values.mixer !== null && !offeredDigests.includes(values.mixer);
  if (isWithdrawn && values.method === "Fixed") set({ mixer: null });
  if (values.mixer === null && offeredDigests.length) set({ mixer: offeredDigests[0] });
}
