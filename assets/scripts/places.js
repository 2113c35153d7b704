// Which result stands where. Each model has its own place in each panel, so switching model loses and mixes nothing.
import { set, values, without } from "./controls.js";
import { changed } from "./dom.js";
import { entries } from "./history.js";
import { offerUndo } from "./notices.js";
import { app } from "./server.js";
import { getAll, put } from "./storage.js";

const places = new Map();
/** The ids of what each model opens on, by place. */
export const stored = new Map();
/** The examples' prompts for the present model. Any other is the visitor's own work. */
export const examples = { prompts: [] };

export async function restorePlaces() {
  for (const [place, held] of await getAll("place:")) places.set(place, held);
}

export function placeOf(kind, controls = values) {
  return JSON.stringify([kind, controls.model, kind === "experiment" ? controls.experiment : null]);
}

/** The ids of its `entry` and of the `job` that last began there. */
export const heldAt = (place) => places.get(place) ?? {};

export function hold(place, changes) {
  places.set(place, { ...heldAt(place), ...changes });
  put({ [`place:${place}`]: places.get(place) });
  changed();
}

export function isInSight(kind, place) {
  const tabs = Object.entries(app.places[kind] ?? {});
  return tabs.length > 0 && place === placeOf(kind) && tabs.every(([name, tab]) => values[name] === tab);
}

/** Sets controls, with a way back if that overwrites a prompt of the visitor's. */
export function setUndoably(changes) {
  const before = without(
    Object.keys(values).filter((name) => !(name in changes)),
    values,
  );
  const typed = before.prompt?.trim() && before.prompt !== changes.prompt && !examples.prompts.includes(before.prompt);
  const kept = typed && [...entries.values()].some((entry) => entry.controls.prompt === before.prompt);
  set(changes);
  if (typed && !kept) offerUndo("Your prompt was replaced.", () => set(before));
}

/** Whether there is a panel for it. A result of a model that is not offered here has none. */
export function canOpen({ kind, label, controls }) {
  const known = kind !== "experiment" || app.menus.experiment.includes(controls.experiment);
  return kind in app.places && app.models.includes(label.model) && known;
}

export function open({ id, kind, label, controls }) {
  setUndoably({ ...without(app.bulky, controls), model: label.model, ...app.places[kind] });
  hold(placeOf(kind), { entry: id, job: null });
  setTimeout(
    () => document.getElementById(`${kind}-panel`).querySelector(".label")?.scrollIntoView({ block: "center" }),
    300,
  );
}
