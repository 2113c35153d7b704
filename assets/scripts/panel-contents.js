// Which result and job each panel holds.
//
// Each kind of job, such as "compare", has a panel. A panel has separate contents for each model,
// so that switching model loses and mixes nothing. If a feature names a `variantControl`, each
// value of that control has its own contents too: the Lab's "experiment" panel keeps a result for
// each experiment. A key names one such set of contents. Storage and jobs call that key a "place".
import { values, without } from "./controls.js";
import { byId, changed } from "./dom.js";
import { featureOf } from "./features.js";
import { entries, find } from "./history.js";
import { app } from "./server.js";
import { getAll, put } from "./storage.js";
import { setUndoably } from "./undo.js";

const TAB_OPENING_MILLISECONDS = 300;

const contentsByKey = new Map();
/** The id of the example that the server has ready for a panel, by key. */
export const exampleIds = new Map();

export async function restorePanelContents() {
  for (const [key, contents] of await getAll("place:")) contentsByKey.set(key, contents);
}

/** Returns the key of what a kind's panel shows when the controls have these values. */
export function panelKey(kind, controls = values) {
  const { variantControl } = featureOf(kind);
  const variant = variantControl ? controls[variantControl] : null;
  return JSON.stringify([kind, controls.model, variant]);
}

/** Returns the ids of a panel's `entry`, and of the `job` that last began there. */
export function contentsOf(key) {
  return contentsByKey.get(key) ?? {};
}

/** Changes a panel's `entry` or `job` to another id, or to null. */
export function setContents(key, changes) {
  const contents = { ...contentsOf(key), ...changes };
  contentsByKey.set(key, contents);
  put({ [`place:${key}`]: contents });
  changed();
}

/** Returns the entry that a panel shows: the visitor's, or else the server's example. */
export function entryIn(key) {
  return entries.get(contentsOf(key).entry) ?? find(exampleIds.get(key));
}

/** Says whether a kind's panel is on an open tab, and shows the contents with this key. */
export function isInSight(kind, key) {
  const tabs = Object.entries(featureOf(kind).tabs);
  const areOpen = tabs.every(([group, tab]) => values[group] === tab);
  return hasPanel(kind) && areOpen && key === panelKey(kind);
}

/** Says whether an entry has a panel. One of a model that is not offered here has none. */
export function canOpen({ kind, label, controls }) {
  const { variantControl } = featureOf(kind);
  if (variantControl && !app.menus[variantControl].includes(controls[variantControl])) return false;
  return hasPanel(kind) && app.models.includes(label.model);
}

/**
 * Shows an entry in its panel, with the controls as they were when it was made. Pasted texts and
 * uploads are not kept with an entry, so they stay as they are.
 */
export function open({ id, kind, label, controls }) {
  setUndoably({
    ...without(app.largeControls, controls),
    model: label.model,
    ...featureOf(kind).tabs,
  });
  setContents(panelKey(kind), { entry: id, job: null });
  setTimeout(() => {
    byId(`${kind}-panel`).querySelector(".shown")?.scrollIntoView({ block: "nearest" });
  }, TAB_OPENING_MILLISECONDS);
}

function hasPanel(kind) {
  return Object.keys(featureOf(kind).tabs).length > 0;
}
