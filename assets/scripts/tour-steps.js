// The tour's steps are radio buttons, and the style sheet shows the one that is checked.
// An explorable uses this file too.
import { on } from "./dom.js";

export function wireTourSteps() {
  on("click", "[data-next]", (button) => showNextStep(button.form));
}

/** Returns the number of the step on show, counted from one. */
export function stepOnShow(form) {
  return [...form.page].findIndex((step) => step.checked) + 1;
}

function showNextStep(form) {
  const next = form.page[stepOnShow(form)];
  next.click();
  next.focus({ preventScroll: true });
  form.scrollIntoView({ block: "nearest" });
}
