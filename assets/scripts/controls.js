// The values of the controls. This is their one home: Gradio's components only show them and
// report input. `app` is the server's description of the page.
import { changed } from "./dom.js";
import { app } from "./server.js";
import { getAll, getForTab, put, putForTab } from "./storage.js";

/** A browser tab's storage is small, so a longer text than this is only kept in the database. */
const MOST_CHARACTERS_FOR_A_TAB = 500_000;
const FNV_OFFSET = 0x811c9dc5;
const FNV_PRIME = 0x01000193;

/** The present value of every control, by name. */
export const values = {};
const watchers = [];
/** The fingerprints of the large controls' present values, by name. */
const fingerprints = new Map();
/** The properties that Gradio has yet to collect, by component name. */
let pendingProperties = {};

/** A large control holds a pasted text or a list of files. */
const isLarge = (name) => app.largeControls.includes(name);

/**
 * Gives the controls the values that the visitor left, preferring this tab's to other tabs'.
 * Returns all the stored values, including those that are no longer on offer.
 */
export async function restoreControls() {
  const fromAnyTab = Object.fromEntries(await getAll("control:"));
  const stored = { ...fromAnyTab, ...getForTab() };
  // The opening question comes with values that would make no sense beside another prompt.
  const opening = "prompt" in stored ? {} : app.opening;
  Object.assign(values, app.defaults, onlyOffered({ ...opening, ...stored }));
  show(values);
  return stored;
}

/**
 * Calls `watch(names, before)` after each change. `names` has every control that was set, even
 * to the value that it had, and `before` has all the values as they were.
 */
export function watchControls(watch) {
  watchers.push(watch);
}

/** Says whether a text is one that the page put into this control by itself. */
export const isPageOwn = (name, text) => text === app.defaults[name] || text === app.opening[name];

/** Takes values that the visitor entered, which their components already show. */
export function entered(changes) {
  const names = Object.keys(changes);
  const changedNames = names.filter((name) => !isSameJson(changes[name], values[name]));
  if (changedNames.length === 0) return;
  const before = { ...values };
  for (const name of changedNames) {
    values[name] = plainCopy(changes[name]);
    fingerprints.delete(name);
  }
  storeForAllTabs(changedNames);
  storeForThisTab();
  for (const watch of watchers) watch(names, before);
  changed();
}

/** Sets controls and shows their new values. A value that is not on offer is left out. */
export function set(changes) {
  const offered = onlyOffered(changes);
  show(offered);
  entered(offered);
}

const isSameJson = (first, second) => JSON.stringify(first) === JSON.stringify(second);

/** Returns a copy that can be stored and sent: no lone surrogates, and none of Gradio's proxies. */
function plainCopy(value) {
  if (value?.toWellFormed) return value.toWellFormed();
  return JSON.parse(JSON.stringify(value ?? null));
}

function storeForAllTabs(changedNames) {
  // Every small control is written, changed or not. Otherwise the storage could end up with one
  // browser tab's model and another's setting.
  const changes = {};
  for (const [name, value] of Object.entries(values)) {
    if (!isLarge(name) || changedNames.includes(name)) changes[`control:${name}`] = value;
  }
  put(changes);
}

function storeForThisTab() {
  const isTooLong = (name) => isLarge(name) && values[name]?.length > MOST_CHARACTERS_FOR_A_TAB;
  const tooLong = Object.keys(values).filter(isTooLong);
  putForTab(without(tooLong, values));
}

/** Returns an object with only these names, from the controls' values unless `from` is given. */
export function pick(names, from = values) {
  return Object.fromEntries(names.map((name) => [name, from[name]]));
}

/** Returns a copy of `from` without these names. */
export function without(names, from) {
  const remaining = Object.keys(from).filter((name) => !names.includes(name));
  return pick(remaining, from);
}

/**
 * Returns the length and the FNV-1a hash of a pasted text or of a list of files. Results store this
 * in place of the value, which is too large to keep with each of them.
 */
export function fingerprint(value) {
  const text = Array.isArray(value) ? value.map((file) => file.path).join() : (value ?? "");
  let hash = FNV_OFFSET;
  for (let index = 0; index < text.length; index++) {
    hash = Math.imul(hash ^ text.charCodeAt(index), FNV_PRIME);
  }
  return `${text.length} ${hash}`;
}

/** Returns the names of the controls that no longer have the values that a result stored. */
export function differences(storedValues) {
  const hasChanged = (name) => name in values && (storedValues[name] ?? "") !== asStored(name);
  return Object.keys(storedValues).filter(hasChanged);
}

/** Returns a control's present value in the form that a result would store. */
function asStored(name) {
  if (!isLarge(name)) return values[name] ?? "";
  if (!fingerprints.has(name)) fingerprints.set(name, fingerprint(values[name]));
  return fingerprints.get(name);
}

/** Gives Gradio's components new properties, such as `{ mixer: { choices } }`. */
export function update(propertiesByName) {
  for (const [name, properties] of Object.entries(propertiesByName)) {
    pendingProperties[name] = { ...pendingProperties[name], ...properties };
  }
  app.gradio.redraw();
}

/** Hands the pending properties to Gradio, which calls this with its components' names in order. */
export function updates(names) {
  const inOrder = names.map((name) => ({ __type__: "update", ...pendingProperties[name] }));
  pendingProperties = {};
  return inOrder;
}

function show(changes) {
  const propertiesByName = {};
  for (const [name, value] of Object.entries(changes)) {
    propertiesByName[name] = propertiesThatShow(name, value);
  }
  update(propertiesByName);
}

function propertiesThatShow(name, value) {
  const isNumberBox = name in app.steps;
  if (isNumberBox) return { value: String(value ?? "") };
  // Every control has a label, except a row of tabs.
  const isRowOfTabs = !(name in app.labels);
  return isRowOfTabs ? { selected: value } : { value };
}

/** Leaves out the controls and choices that only another release or another server had. */
function onlyOffered(candidates) {
  const menus = { ...app.menus, model: app.models };
  const isOffered = (name) => {
    if (!(name in app.defaults)) return false;
    return !menus[name] || menus[name].includes(candidates[name]);
  };
  return pick(Object.keys(candidates).filter(isOffered), candidates);
}
