// All the visitor's work at once: out to a file, in from one, or forgotten.
import { pick, set, values } from "./controls.js";
import { byId, on, saveFile } from "./dom.js";
import { entries, isNew, keep, weightsOf, whole } from "./history.js";
import { openEntry, showHistory } from "./history-view.js";
import { dismiss, jobs } from "./jobs.js";
import { attempt, notify } from "./notices.js";
import { app, ask, upload } from "./server.js";
import { forget, otherTabs } from "./storage.js";

export function wireTransfer() {
  on("click", "#export", () => attempt(exportAll));
  on("click", "[data-import]", () => byId("file-to-open").click());
  on("change", "#file-to-open", async (input) => {
    const [file] = input.files;
    if (file) await attempt(() => importFile(file));
    input.value = "";
  });
  on("click", "#forget", () => {
    byId("sure").hidden = false;
    byId("really-forget").focus();
  });
  on("click", "#really-forget", async () => {
    otherTabs?.postMessage({ forgotten: true });
    await forgetAll();
  });
  otherTabs?.addEventListener("message", ({ data }) => data.forgotten && forgetAll());
}

async function forgetAll() {
  await Promise.all([...jobs.values()].map(dismiss));
  await forget();
  location.reload();
}

/** Written here, so that it works with no server. A result goes in as the text that it is, which rounds no number. */
async function exportAll() {
  const lines = [];
  for (const id of entries.keys()) {
    const { result, ...entry } = await whole(id);
    if (!result) continue; // The browser has lost it, and the page has said so.
    const rest = JSON.stringify({ ...entry, weights: (await weightsOf(id)) ?? "" });
    lines.push(lines.length ? ",\n" : "\n", rest.slice(0, -1), ',"result":', result, "}");
  }
  if (lines.reduce((size, part) => size + part.length, 0) > app.largestUpload) {
    notify("This file is too large to import again. Download your mixers, delete them here, and export once more.", {
      problem: true,
    });
  }
  const drafts = JSON.stringify(pick(app.drafts.filter((name) => values[name] && values[name] !== app.defaults[name])));
  saveFile(
    "history.json",
    '{"format":"recirc-history","version":1,"entries":[',
    ...lines,
    '\n],"drafts":',
    drafts,
    "}\n",
  );
}

async function importFile(file) {
  const { entries: found, drafts } = await ask("read", { path: await upload(file) });
  const isFree = (name) => app.drafts.includes(name) && (!values[name] || values[name] === app.defaults[name]);
  set(pick(Object.keys(drafts).filter(isFree), drafts));
  const digestOf = (entry) => entry.weights && JSON.parse(entry.result).mixer?.digest;
  const twin = (entry) => [...entries.values()].find(({ card }) => card && card.digest === digestOf(entry));
  const fresh = found.filter((entry) => isNew(entry) && !twin(entry));
  await keep(...fresh);
  if (found.length !== 1 || Object.keys(drafts).length) {
    showHistory(true);
    return notify(`Imported ${fresh.length} of ${found.length} results. Any others were here already.`);
  }
  const entry = twin(found[0]) ?? entries.get(found[0].id);
  if (!entry.card) return openEntry(entry);
  if (!(await ask("fits", { mixer: entry.card, model: values.model }))) {
    throw new Error(
      `This mixer was trained for ${entry.label.model}, and the page is on ${values.model}. It is in History.`,
    );
  }
  showHistory(false);
  set({ method: "Adaptive", mixer: entry.card.digest });
}
