// With ?embed=true the page fits into an article: the style sheet leaves only the tab on show.
import { set } from "./controls.js";
import { byId } from "./dom.js";

// These are read before a link is taken out of the address.
const wholePage = new URL(location.href);
export const isEmbedded = wholePage.searchParams.get("embed") === "true";
const isLink = wholePage.searchParams.has("v");

export function wireEmbedding() {
  document.body.dataset.embedded = "";
  wholePage.searchParams.delete("embed");
  byId("open-whole-page").href = wholePage;
  // A reader can't change tabs here, so the one that they last had open must not come back.
  if (!isLink) set({ tab: "Compare", map_tab: "This question" });
}
