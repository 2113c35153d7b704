// Handing a reader text to paste elsewhere: a link, some code, or the snippet that embeds a page.
// An explorable uses this file too.
import { on } from "./dom.js";

const EMBED_HEIGHT = 880;

/** A button with `data-copy` copies the box before it. */
export function wireCopying() {
  on("click", "[data-copy]", copyBoxBefore);
}

async function copyBoxBefore(button) {
  const box = button.previousElementSibling;
  if (box.select) box.select();
  else getSelection().selectAllChildren(box);
  try {
    await navigator.clipboard.writeText(box.value ?? box.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected: press Ctrl+C";
  }
}

/** Returns the HTML of a frame that shows this address in an article. */
export function embedSnippet(address) {
  const frame = document.createElement("iframe");
  frame.setAttribute("src", address);
  frame.title = "Recirculation Explorer";
  frame.width = "100%";
  frame.height = EMBED_HEIGHT;
  frame.loading = "lazy";
  frame.style.border = "0";
  return frame.outerHTML;
}
