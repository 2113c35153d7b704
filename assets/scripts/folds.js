// What is one click away stays open for whoever has opened it. A fold is known by its name, and is
// a <details data-fold>, a <button data-fold> that shows something else, or an accordion of Gradio's.
import { update } from "./controls.js";
import { changed, on, onChange } from "./dom.js";
import { app } from "./server.js";
import { getAll, put } from "./storage.js";

const openFolds = new Set();

export async function restoreFolds() {
  for (const [name] of await getAll("fold:")) openFolds.add(name);
  showAccordions(app.folds.filter((name) => openFolds.has(name)));
}

/** Opens or closes every fold of this name, now and on later visits. */
export function setFold(name, isOpen) {
  if (openFolds.has(name) === isOpen) return;
  if (isOpen) openFolds.add(name);
  else openFolds.delete(name);
  put({ [`fold:${name}`]: isOpen || undefined });
  if (app.folds.includes(name)) showAccordions([name]);
  changed();
}

function showAccordions(names) {
  update(Object.fromEntries(names.map((name) => [name, { open: openFolds.has(name) }])));
}

export function wireFolds() {
  on("click", "details[data-fold] > summary, button[data-fold]", (element, event) => {
    event.preventDefault();
    const name = element.closest("[data-fold]").dataset.fold;
    setFold(name, !openFolds.has(name));
  });
  on("click", ".controls-fold > button", ({ parentElement: accordion }) => {
    setFold(accordion.id, !openFolds.has(accordion.id));
  });
  // A redrawn result has its folds closed, so this waits for the views that draw it.
  onChange(() => queueMicrotask(showFolds));
}

function showFolds() {
  for (const fold of document.querySelectorAll("[data-fold]")) {
    const isOpen = openFolds.has(fold.dataset.fold);
    if (fold.matches("details")) fold.open = isOpen;
    else fold.ariaExpanded = isOpen;
  }
}
