// A map of loops whose cells are buttons: reading a cell, moving over the cells by arrow keys, and
// picking one. assets/templates/answer_map.html draws it. The whole map is one tab stop.
// An explorable uses this file too, so it knows nothing of the controls or the server.
import { on, onChange, setText } from "./dom.js";

/** Each key's step, as a change of source and of destination. */
const STEPS = { ArrowUp: [1, 0], ArrowDown: [-1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

const pairOf = (button) => button.dataset.loop.split(" ").map(Number);
const cellOf = (grid, source, destination) =>
  grid.querySelector(`[data-loop="${Number(source)} ${Number(destination)}"]`);

/** `pickedIn(result)` returns the `source` and `destination` to outline on a map, or null. */
export function wireLoopGrids(pickedIn) {
  for (const type of ["pointerover", "pointerout", "focusin", "focusout"]) {
    // The browser moves :hover and :focus only after it has sent the event.
    on(type, ".result:has(.loop-map)", (result) => setTimeout(() => showAttention(result)));
  }
  on("keydown", ".loop-grid", moveFocus);
  on("click", "recirc-panel [data-loop]", pickLoop);
  // A redrawn map has lost these marks, so this waits for the views that draw it.
  onChange(() => queueMicrotask(() => markAllMaps(pickedIn)));
}

function markAllMaps(pickedIn) {
  for (const grid of document.querySelectorAll(".loop-grid")) {
    const result = grid.closest(".result");
    grid.querySelector(".picked")?.classList.remove("picked");
    const picked = pickedIn(result);
    if (picked) cellOf(grid, picked.source, picked.destination)?.classList.add("picked");
    showAttention(result);
  }
}

/** Reads out the cell under the pointer or the focus, and lights up a pointed-at answer's cells. */
function showAttention(result) {
  const attended = (selector) =>
    result.querySelector(`${selector}:hover`) ?? result.querySelector(`${selector}:focus`);
  const cell = attended(".loop-grid [data-loop]") ?? result.querySelector(".loop-grid .picked");
  setText(result.querySelector(".readout"), cell?.title ?? "");

  const group = attended("[data-lights]")?.dataset.lights;
  for (const other of result.querySelectorAll(".loop-grid [data-loop]")) {
    other.classList.toggle("dimmed", group !== undefined && other.dataset.group !== group);
  }
}

function moveFocus(grid, event) {
  const step = STEPS[event.key];
  if (!step) return;
  event.preventDefault();
  if (event.target === grid) {
    (grid.querySelector(".picked") ?? grid.querySelector("[data-loop]")).focus();
    return;
  }
  const [source, destination] = pairOf(event.target);
  cellOf(grid, source + step[0], destination + step[1])?.focus();
}

/** Gives the controls a button's loop, with whatever else its map was measured at. */
function pickLoop(button) {
  const result = button.closest(".result");
  const [source, destination] = pairOf(button);
  const setting = JSON.parse(result.querySelector(".loop-map").dataset.setting);
  const detail = { method: "Fixed", source, destination, ...setting };
  // A click on a chart sends the same event.
  result.dispatchEvent(new CustomEvent("recirc-pick", { detail, bubbles: true }));
}
