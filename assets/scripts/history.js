// The visitor's results. Their labels are always at hand, and their contents are read when they are needed.
import { changed } from "./dom.js";
import { ask } from "./server.js";
import { get, getAll, otherTabs, put } from "./storage.js";

const DRAWINGS_KEPT = 40;

export const entries = new Map();
/** Whole entries that are on show and not in History: a model's stored example and map, or a job's partial result. */
export const unkept = new Map();
const drawings = new Map();

export async function restoreHistory() {
  for (const [id, entry] of await getAll("entry:")) entries.set(id, entry);
  otherTabs?.addEventListener("message", ({ data: { id, entry } }) => {
    if (!id) return;
    entry ? entries.set(id, entry) : entries.delete(id);
    drawings.delete(id);
    changed();
  });
}

export const find = (id) => entries.get(id) ?? unkept.get(id);

/** Without a mixer's weights. */
export async function whole(id) {
  if (!entries.has(id)) return unkept.get(id);
  const { card, ...entry } = entries.get(id);
  return { ...entry, result: await get(`result:${id}`) };
}

/** A mixer's zip file, in base64. */
export const weightsOf = (id) => get(`weights:${id}`);

export async function zipOf(id) {
  return (await fetch(`data:application/zip;base64,${await weightsOf(id)}`)).blob();
}

export const mixers = () => [...entries.values()].filter((entry) => entry.card);

/** All or none. A result that is here already keeps its name and its pin, and a finished one is never replaced. */
export async function keep(...given) {
  const changes = {};
  const fresh = given.filter(({ id }) => !entries.get(id)?.finished);
  const kept = fresh.map(({ result, weights, html, ...entry }) => {
    const known = entries.get(entry.id);
    const card = weights ? JSON.parse(result).mixer : null;
    changes[`result:${entry.id}`] = result;
    changes[`weights:${entry.id}`] = weights || undefined;
    changes[`entry:${entry.id}`] = {
      ...entry,
      card,
      name: known?.name || entry.name,
      pinned: known?.pinned || entry.pinned,
    };
    return [changes[`entry:${entry.id}`], html];
  });
  await put(changes);
  for (const [entry, html] of kept) {
    remember(entry.id, html);
    announce(entry.id, entry);
  }
}

export async function amend(id, changes) {
  if (!entries.has(id)) await keep({ ...unkept.get(id), html: drawings.get(id) });
  announce(id, { ...entries.get(id), ...changes });
  await put({ [`entry:${id}`]: entries.get(id) });
}

/** Returns all that it takes to keep it again. */
export async function remove(id) {
  const removed = { ...(await whole(id)), weights: await weightsOf(id) };
  await put({ [`entry:${id}`]: undefined, [`result:${id}`]: undefined, [`weights:${id}`]: undefined });
  announce(id, undefined);
  return removed;
}

export function remember(id, html) {
  drawings.delete(id);
  if (html) drawings.set(id, html);
  if (drawings.size > DRAWINGS_KEPT) drawings.delete(drawings.keys().next().value);
}

/** Its HTML. Where the server has to draw that first, this is empty until the next change. */
export function drawing(id) {
  if (!drawings.has(id)) {
    drawings.set(id, "");
    whole(id)
      .then((entry) => ask("draw", { entry }))
      .catch(
        ({ message }) =>
          Object.assign(document.createElement("p"), { className: "message problem", textContent: message }).outerHTML,
      )
      .then((html) => {
        if (!drawings.get(id)) remember(id, html); // unless a job has brought a newer one
        changed();
      });
  }
  return drawings.get(id);
}

function announce(id, entry) {
  entry ? entries.set(id, entry) : entries.delete(id);
  otherTabs?.postMessage({ id, entry });
  changed();
}
