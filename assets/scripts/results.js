// What can be done in any drawn result: saving it, pinning it, copying its link, setting controls.
import { embedSnippet, wireCopying } from "./copying.js";
import { byId, on, onChange, saveFile, setText } from "./dom.js";
import { amend, find, wholeEntry } from "./history.js";
import { showHistory } from "./history-view.js";
import { attempt } from "./notices.js";
import { ask } from "./server.js";
import { setUndoably } from "./undo.js";

const PHONE_WIDTH = 760; // Below it, the setting fills the first screen.
const TAB_OPENING_MILLISECONDS = 100;

/** Returns the id of the entry in whose drawing an element stands. */
export function entryIdOf(element) {
  return element.closest("[data-entry]").dataset.entry;
}

/** Returns the entry in whose drawing an element stands, with its result. */
export function entryAround(element) {
  return wholeEntry(entryIdOf(element));
}

/** Listens for clicks anywhere on the page, and shows whatever problem `act` throws. */
export function onClick(selector, act) {
  on("click", selector, (target) => attempt(() => act(target)));
}

/** Closes History if it is open, for a click in a result there that acts on the page behind it. */
export function leaveHistory() {
  if (!byId("history").hidden) showHistory(false);
}

export function wireResults() {
  onClick("[data-download]", download);
  onClick("[data-set]", (button) => setControls(JSON.parse(button.dataset.set)));
  onClick("[data-pin]", togglePin);
  // This waits for the views that draw the buttons.
  onChange(() => queueMicrotask(showPins));
  on("toggle", "details.link", fillLink);
  wireCopying();
}

async function download(button) {
  const entry = await entryAround(button);
  const [name, content] = await ask("download", {
    entries: [entry],
    what: button.dataset.download,
  });
  saveFile(name, content);
}

function setControls(changes) {
  setUndoably(changes);
  if (!("tab" in changes)) return;
  setTimeout(() => {
    byId("tab").scrollIntoView({ block: innerWidth < PHONE_WIDTH ? "start" : "nearest" });
  }, TAB_OPENING_MILLISECONDS);
}

async function togglePin(button) {
  const id = entryIdOf(button);
  await amend(id, { pinned: !find(id).pinned });
  // Without this, a browser that is short of space may clear the site.
  navigator.storage?.persist();
}

function showPins() {
  for (const button of document.querySelectorAll("[data-pin]")) {
    const isPinned = Boolean(find(entryIdOf(button))?.pinned);
    button.ariaPressed = isPinned;
    setText(button, isPinned ? "Pinned" : "Pin");
  }
}

function fillLink(details) {
  const box = details.querySelector("[data-address]");
  if (!box) return;
  // Off Spaces, only the browser knows the address by which the visitor reached the page.
  const page = box.dataset.page || location.origin + location.pathname;
  box.value = page + box.dataset.address;

  const embedded = new URL(box.value);
  embedded.searchParams.set("embed", "true");
  details.querySelector("[data-snippet]").value = embedSnippet(embedded);
}
