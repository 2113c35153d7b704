// Places in the page for the server's HTML about the controls.
import { changed, onChange, setHtml } from "./dom.js";

const contents = {};

export function fillSlots(html) {
  Object.assign(contents, html);
  changed();
}

customElements.define(
  "recirc-slot",
  class extends HTMLElement {
    connectedCallback() {
      onChange(() => setHtml(this, contents[this.dataset.name] ?? ""));
    }
  },
);
