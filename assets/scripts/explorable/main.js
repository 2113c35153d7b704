// An explorable is the first screen as one file. The page's own templates have drawn every view of it
// ahead, so this only puts the right drawings in place. address.js says what a view is.
import "../chart.js";
import { embedSnippet, wireCopying } from "../copying.js";
import { byId, changed, on, saveFile, setHtml, setText } from "../dom.js";
import { wireLoopGrids } from "../loop-grid.js";
import { showStrength, wireSliders } from "../strength-slider.js";
import { stepOnShow, wireTourSteps } from "../tour-steps.js";
import { fragmentOf, viewFrom } from "./address.js";
import { slideOf } from "./slide.js";
import { unpack } from "./unpacking.js";

const contents = JSON.parse(byId("contents").textContent);

let view;

function wire() {
  followColourScheme();
  addEventListener("hashchange", followAddress);
  wireLoopGrids(() => view);
  on("recirc-pick", ".result", (_, { detail }) => pickLoop(detail));
  wireSliders((_, alpha) => go({ alpha }));
  on("click", "[data-view]", (button) => go(JSON.parse(button.dataset.view)));
  wireTourSteps();
  on("change", "form.tour", (form) => go({ tour: stepOnShow(form) }));
  wireCopying();
  on("click", "#save-slide", saveSlide);
  on("click", "#open-embed", toggleEmbed);
}

function followColourScheme() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  prefersDark.onchange = () => document.body.classList.toggle("dark", prefersDark.matches);
  prefersDark.onchange();
}

function followAddress() {
  const asked = viewFrom(location.hash, contents);
  setText(byId("notice"), asked.notice);
  return show(asked.view);
}

/** At strength zero every loop is the plain model, so a pick there goes on to a strength that acts. */
function pickLoop({ source, destination }) {
  const alpha = view.alpha || contents.prompts[view.prompt - 1].opening.alpha;
  go({ source, destination, alpha });
}

/** Changes part of the view, and keeps the result in the address. */
function go(changes) {
  setText(byId("notice"), "");
  show({ ...view, ...changes });
  history.replaceState(null, "", addressOfView());
}

const addressOfView = () => location.href.split("#")[0] + fragmentOf(view);

async function show(wanted) {
  view = wanted;
  const drawings = await (view.tour ? drawingsOfTour() : drawingsOfPrompt(view));
  if (view !== wanted) return; // The reader has moved on meanwhile.

  for (const [slot, html] of drawings) setHtml(byId(slot), html);
  if (view.tour) byId("tour").querySelector("form").page[view.tour - 1].checked = true;
  else showStrength(document.querySelector(".strength-range"), view.alpha);
  document.body.dataset.shows = view.tour ? "tour" : "prompt";
  for (const button of document.querySelectorAll("nav [data-view]")) {
    const { prompt, tour } = JSON.parse(button.dataset.view);
    button.ariaPressed = view.tour ? Boolean(tour) : prompt === view.prompt;
  }
  fillEmbedSnippet();
  changed();
}

/** Resolves to each slot's id with its HTML. A slot that depends on the loop has one for each. */
async function drawingsOfPrompt({ prompt, source, destination, alpha }) {
  const strength = contents.prompts[prompt - 1].alphas.indexOf(alpha);
  const [ofPrompt, ofStrength] = await Promise.all([
    unpack(`prompt-${prompt}`),
    unpack(`prompt-${prompt}-strength-${strength}`),
  ]);
  return Object.entries({ ...ofPrompt, ...ofStrength }).map(([slot, drawn]) => [
    slot,
    typeof drawn === "string" ? drawn : drawn[`${source} ${destination}`],
  ]);
}

async function drawingsOfTour() {
  const { html, plotly } = await unpack("packed-tour");
  if (!window.Plotly) {
    const script = document.createElement("script");
    script.textContent = plotly;
    document.head.append(script);
  }
  return [["tour", html]];
}

async function saveSlide() {
  const { source, destination, alpha } = view;
  const picture = await slideOf([byId("first-screen"), byId("provenance")]);
  saveFile(`recirculation-${source}-to-${destination}-at-${alpha}.png`, picture);
}

function toggleEmbed(button) {
  byId("embed").hidden = !byId("embed").hidden;
  button.ariaExpanded = !byId("embed").hidden;
}

/** A file's own path would mean nothing to a reader, so its snippet has only its name. */
function fillEmbedSnippet() {
  const isOnTheWeb = location.protocol.startsWith("http");
  const name = location.protocol === "file:" ? location.pathname.split("/").at(-1) : "";
  const address = isOnTheWeb ? addressOfView() : (name || "explorable.html") + fragmentOf(view);
  byId("embed").querySelector("input").value = embedSnippet(address);
  byId("upload-hint").hidden = isOnTheWeb;
}

wire();
await followAddress();
document.body.dataset.ready = "";
