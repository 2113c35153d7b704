// The text boxes that hold a number.
import { entered, set, values } from "./controls.js";
import { on } from "./dom.js";
import { addStep, parseNumber } from "./numbers.js";
import { app } from "./server.js";

const ARROW_DIRECTIONS = { ArrowUp: 1, ArrowDown: -1 };

const controlNameOf = (box) => box.closest(".number").id;

/** Makes typing and the arrow keys work in number boxes. */
export function wireNumberBoxes() {
  on("input", ".number input", readTypedNumber);
  on("keydown", ".number input", stepByArrowKey);
}

function readTypedNumber(box) {
  const name = controlNameOf(box);
  const isWhole = app.steps[name] === 1;
  entered({ [name]: parseNumber(box.value, isWhole) });
}

function stepByArrowKey(box, event) {
  const name = controlNameOf(box);
  const direction = ARROW_DIRECTIONS[event.key];
  const holdsOtherText = typeof values[name] === "string";
  if (!direction || holdsOtherText) return;
  event.preventDefault();
  set({ [name]: addStep(values[name], direction * app.steps[name]) });
}
