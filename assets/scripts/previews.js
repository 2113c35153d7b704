// Shows how the server reads a visitor's files or pasted list, soon after they change.
import { pick, watchControls } from "./controls.js";
import { notify } from "./notices.js";
import { app, ask } from "./server.js";
import { fillSlots } from "./slots.js";

const TYPING_PAUSE_MILLISECONDS = 300;

export function wirePreviews() {
  for (const [name, preview] of Object.entries(app.previews)) wirePreview(name, preview);
}

/** The `sources` are the controls that hold the input, and the `options` say how to read it. */
function wirePreview(name, { sources, options }) {
  const controlNames = [...sources, ...options];
  let timer;

  async function draw() {
    const controls = pick(controlNames);
    const hasInput = sources.some((source) => controls[source]?.length);
    const html = hasInput ? await ask("preview", { name, controls }) : "";
    const isCurrent = JSON.stringify(controls) === JSON.stringify(pick(controlNames));
    if (isCurrent) fillSlots({ [`${name}-preview`]: html });
  }

  function drawAfter(milliseconds) {
    clearTimeout(timer);
    timer = setTimeout(() => {
      draw().catch((error) => notify(error.message, { problem: true }));
    }, milliseconds);
  }

  watchControls((changedNames) => {
    const isAffected = changedNames.some((changedName) => controlNames.includes(changedName));
    if (isAffected) drawAfter(TYPING_PAUSE_MILLISECONDS);
  });
  // A late preview would push down the buttons below it, just as the visitor aims at one.
  drawAfter(0);
}
