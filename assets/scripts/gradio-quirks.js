// Two ways in which Gradio's components fail those who use a keyboard or their voice.
import { byId, on } from "./dom.js";

export function mendGradioQuirks() {
  // A menu opens on any key, even on the Tab that leaves it, and then never closes.
  on("keydown", "input[role=combobox]", (_, event) => {
    if (event.key === "Tab") event.stopPropagation();
  });
  // A tab's components are made only when it is first opened.
  new MutationObserver(dropUploadLabels).observe(byId("work"), { childList: true, subtree: true });
  dropUploadLabels();
}

/** An upload button is named otherwise than it reads, so nobody could call it by its words. */
function dropUploadLabels() {
  for (const button of document.querySelectorAll("button.upload-container[aria-label]")) {
    button.removeAttribute("aria-label");
  }
}
