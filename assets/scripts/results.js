// What can be done in a drawn result. Each acts on the stored entry that it stands in.
import { set } from "./controls.js";
import { byId, on, onChange, saveFile, setText } from "./dom.js";
import { amend, find, keep, whole, zipOf } from "./history.js";
import { showBeside } from "./history-view.js";
import { measureCell, start } from "./jobs.js";
import { attempt } from "./notices.js";
import { canOpen, open, setUndoably } from "./places.js";
import { ask } from "./server.js";

const PHONE_WIDTH = 760; // below which the setting fills the first screen

const idOf = (element) => element.closest("[data-entry]").dataset.entry;
const onClick = (selector, act) => on("click", selector, (target) => attempt(() => act(target)));

export function wireResults() {
  onClick("[data-download]", async (button) => {
    saveFile(...(await ask("download", { entries: [await whole(idOf(button))], what: button.dataset.download })));
  });
  onClick("[data-save-mixer]", async (button) => saveFile(button.dataset.saveMixer, await zipOf(idOf(button))));
  onClick("[data-set]", (button) => {
    const changes = JSON.parse(button.dataset.set);
    set(changes);
    if ("tab" in changes)
      setTimeout(() => byId("tab").scrollIntoView({ block: innerWidth < PHONE_WIDTH ? "start" : "nearest" }), 100);
  });
  onClick("[data-part]", async (button) => {
    const part = await ask("part", { entry: await whole(idOf(button)), index: Number(button.dataset.part) });
    await keep(part);
    canOpen(part) && !button.closest("#history") ? open(part) : showBeside([part.id]);
  });
  onClick("[data-example]", (chip) => {
    setUndoably(JSON.parse(chip.dataset.example));
    start("compare", JSON.parse(chip.dataset.onlyNow));
  });
  on("recirc-pick", "recirc-panel .result", (result, { detail }) => {
    set({ ...detail, model: result.dataset.model });
    if (detail.screened && result.closest("#map-panel")) attempt(() => measureCell(result.dataset.entry));
  });
  wirePins();
  wireLinks();
}

function wirePins() {
  onClick("[data-pin]", async (button) => {
    await amend(idOf(button), { pinned: !find(idOf(button)).pinned });
    navigator.storage?.persist(); // Otherwise a browser that is short of space may clear the site.
  });
  // After the views that draw the buttons.
  onChange(() =>
    queueMicrotask(() => {
      for (const button of document.querySelectorAll("[data-pin]")) {
        const pinned = Boolean(find(idOf(button))?.pinned);
        button.ariaPressed = pinned;
        setText(button, pinned ? "Pinned" : "Pin");
      }
    }),
  );
}

function wireLinks() {
  // Off Spaces, only the browser knows the address that the visitor reached the page by.
  on("toggle", "details.link", (details) => {
    const box = details.querySelector("input");
    if (box) box.value = (box.dataset.page || location.origin + location.pathname) + box.dataset.address;
  });
  on("click", "[data-copy]", async (button) => {
    const box = button.previousElementSibling;
    box.select();
    try {
      await navigator.clipboard.writeText(box.value);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Selected: press Ctrl+C";
    }
  });
}
