// The buttons that act on all of the visitor's work: Export, Import and Forget everything.
// A draft is a text that the visitor has typed into a control, such as the prompt.
import { isPageOwn, pick, set, values } from "./controls.js";
import { byId, changed, on, saveFile } from "./dom.js";
import { exportFiles } from "./exporting.js";
import { entries } from "./history.js";
import { openEntry, showHistory } from "./history-view.js";
import { importEntries } from "./importing.js";
import { forgetOnServer } from "./jobs.js";
import { attempt, notify } from "./notices.js";
import { app, ask } from "./server.js";
import { forget, otherTabs } from "./storage.js";
import { upload, uploadedPaths } from "./uploads.js";

/** Makes the three buttons work, and makes this tab forget everything when another does. */
export function wireTransfer() {
  on("click", "#export", () => attempt(exportAll));
  on("click", "[data-import]", () => byId("file-to-open").click());
  on("change", "#file-to-open", async (input) => {
    const [file] = input.files;
    if (file) await attempt(() => importFile(file));
    input.value = ""; // Otherwise choosing the same file again would be no change.
  });
  on("click", "#forget", () => {
    byId("sure").hidden = false;
    byId("really-forget").focus();
  });
  on("click", "#really-forget", () => attempt(forgetAll));
  otherTabs?.addEventListener("message", ({ data }) => {
    if (data.forgotten) forgetAfterOtherTab();
  });
}

const hasDraft = (name) => Boolean(values[name]) && !isPageOwn(name, values[name]);

async function exportAll() {
  const drafts = pick(app.drafts.filter(hasDraft));
  const files = await exportFiles(drafts, app.largestUpload);
  for (const { name, content } of files) saveFile(name, content);
}

/** Imports an export of History, a saved result or a mixer. A single entry is opened at once. */
async function importFile(file) {
  const path = await upload(file);
  const { entries: importedEntries, drafts } = await ask("read", { path });
  fillEmptyDrafts(drafts);
  const outcome = await importEntries(importedEntries);

  const isSingleEntry = importedEntries.length === 1 && Object.keys(drafts).length === 0;
  if (!isSingleEntry) {
    showHistory(true);
    const count = `${outcome.changed} of ${importedEntries.length}`;
    notify(`Imported ${count} results. Any others were here already.`);
    return;
  }
  const entry = entries.get(outcome.ids[0]);
  if (entry.card) await chooseMixer(entry);
  else openEntry(entry);
}

/** Takes a file's drafts, except where that would overwrite what the visitor has typed here. */
function fillEmptyDrafts(drafts) {
  const isEmpty = (name) => app.drafts.includes(name) && !hasDraft(name);
  set(pick(Object.keys(drafts).filter(isEmpty), drafts));
}

/** Makes an entry's mixer the present setting, if it fits the present model. */
async function chooseMixer({ card, label }) {
  const fits = await ask("fits", { mixer: card, model: values.model });
  if (!fits) {
    throw new Error(
      `This mixer was trained for ${label.model}, and the page is on ${values.model}. ` +
        "It is in History.",
    );
  }
  showHistory(false);
  set({ method: "Adaptive", mixer: card.digest });
}

async function forgetAll() {
  const paths = await uploadedPaths();
  otherTabs?.postMessage({ forgotten: true });
  await forget();
  entries.clear();
  changed();
  await forgetOnServer(paths);
  location.reload();
}

async function forgetAfterOtherTab() {
  await forget();
  await forgetOnServer([]); // This tab may have jobs that the other never heard of.
  location.reload();
}
