// <recirc-chart data-figure="…"> draws a Plotly figure whenever it is visible, and saves it as a
// picture with its result's label. This file imports nothing, because a report holds a copy of it.
//
// A figure's `layout.meta` may have:
//   picks     a control's name for each axis. A click sends their values in a "recirc-pick" event.
//   reports   the same for names that are not controls, which a click sends in "recirc-point".
//   with      more values that every click sends.
//   minWidth  the width in pixels below which the chart scrolls and does not shrink.

const FONT_SIZE = 12;
const PLOTLY_RETRY_MILLISECONDS = 1000;
const PLOTLY_CONFIG = { displayModeBar: false, doubleClick: false, doubleClickDelay: 0 };

/** How many pixels taller than wide a map may be. */
const MAP_EXTRA_HEIGHT = 50;
/** An outline's distance from the middle of its cell, in cells, and its widths in pixels. */
const OUTLINE = { reach: 0.6, firstWidth: 2.5, laterWidth: 1.5 };

/** A saved picture looks the same whatever the theme and the screen. */
const PICTURE = {
  width: 900,
  scale: 2,
  background: "white",
  font: { color: "#0f172a", family: "sans-serif", size: FONT_SIZE },
};
/** The caption under a saved picture. Heights are in pixels. */
const CAPTION = { lineCharacters: 115, lineHeight: 17, gapAbove: 16, padding: 30 };
/** In pixels. The width is that of a wide font's average letter. */
const SUBTITLE = { characterWidth: 6.5, lineHeight: 18 };
const CREDIT = "Recirculation Explorer, after arXiv:2608.17981";

const charts = new Set();
let chosenLoops = { model: null, pairs: [] };
let plotlyLoading = null;

/**
 * Outlines loops on the maps of their model. Each pair is [source, destination], and the first is
 * the picked loop, which a click on a map replaces.
 */
export function markLoops(model, pairs) {
  if (JSON.stringify({ model, pairs }) === JSON.stringify(chosenLoops)) return;
  chosenLoops = { model, pairs };
  // Only the outlines move. Drawing the tiles again would make a click slow on a busy computer.
  for (const { plot } of charts) {
    if (isMap(plot.layout)) Plotly.relayout(plot, { shapes: loopOutlines(plot, plot.layout) });
  }
}

/** A map of loops is the only figure whose two axes both pick a control. */
const isMap = (layout) => Boolean(layout?.meta?.picks?.y);

function loopOutlines(plot, layout) {
  const model = plot.closest("recirc-panel .result")?.dataset.model;
  if (model !== chosenLoops.model) return [];
  return chosenLoops.pairs.filter(isLoop).map(([source, destination], index) => ({
    type: "rect",
    x0: destination - OUTLINE.reach,
    x1: destination + OUTLINE.reach,
    y0: source - OUTLINE.reach,
    y1: source + OUTLINE.reach,
    line: {
      color: layout.font.color,
      width: index === 0 ? OUTLINE.firstWidth : OUTLINE.laterWidth,
    },
  }));
}

function isLoop([source, destination]) {
  return Number.isInteger(source) && Number.isInteger(destination) && source > destination;
}

/** Sizes the traces that fill a share of a map's cell, since Plotly takes their sizes in pixels. */
function fitMarksToCells(data, layout) {
  const traces = data.filter((trace) => trace.meta?.shareOfCell);
  if (traces.length === 0) return;
  const { width, height, margin, xaxis, yaxis } = layout;
  const cellWidth = (width - margin.l - margin.r) / (xaxis.range[1] - xaxis.range[0]);
  const cellHeight = (height - margin.t - margin.b) / (yaxis.range[1] - yaxis.range[0]);
  for (const trace of traces) {
    const { shareOfCell, mostPixels = Infinity } = trace.meta;
    const size = Math.min(shareOfCell * Math.min(cellWidth, cellHeight), mostPixels);
    if (trace.type === "heatmap") {
      trace.xgap = cellWidth - size;
      trace.ygap = cellHeight - size;
    } else {
      trace.marker.size = size;
    }
  }
}

/** Breaks the small line under a figure's title where it would run off a narrow screen. */
function wrapSubtitle(layout) {
  const parts = layout.title?.text?.match(/^(.*<span[^>]*>)(.+)(<\/span>)$/);
  if (!parts) return;
  const [, before, subtitle, after] = parts;
  const lines = wrapLines(subtitle, Math.floor(layout.width / SUBTITLE.characterWidth));
  layout.title.text = before + lines.join("<br>") + after;
  const addedHeight = SUBTITLE.lineHeight * (lines.length - 1);
  layout.margin.t += addedHeight;
  layout.height += addedHeight;
}

/** Makes room under a figure, and writes the caption and the credit there. */
function addCaption(layout, caption) {
  const lines = [...wrapLines(caption, CAPTION.lineCharacters), CREDIT];
  const annotation = {
    text: lines.map(escapeForPlotly).join("<br>"),
    align: "left",
    showarrow: false,
    xref: "paper",
    yref: "paper",
    x: 0,
    y: 0,
    xanchor: "left",
    yanchor: "top",
    yshift: -layout.margin.b - CAPTION.gapAbove,
  };
  layout.annotations = [...(layout.annotations ?? []), annotation];
  const height = CAPTION.padding + CAPTION.lineHeight * lines.length;
  layout.height += height;
  layout.margin.b += height;
}

function wrapLines(text, characters) {
  const upToASpace = `.{1,${characters}}(?=\\s|$)`;
  const partOfALongWord = `.{${characters}}`;
  const lines = text.match(new RegExp(`${upToASpace}|${partOfALongWord}`, "gu"));
  return lines.map((line) => line.trim());
}

const escapeForPlotly = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");

/** Resolves once Plotly is there. It keeps trying through a network cut. */
function loadPlotly() {
  plotlyLoading ??= new Promise((resolve) => {
    if (window.Plotly) resolve();
    else addPlotlyScript(resolve);
  });
  return plotlyLoading;
}

function addPlotlyScript(onLoad) {
  const script = document.createElement("script");
  script.src = new URL("../plotly.min.js", import.meta.url);
  script.onload = onLoad;
  script.onerror = () => setTimeout(() => addPlotlyScript(onLoad), PLOTLY_RETRY_MILLISECONDS);
  document.head.append(script);
}

function newElement(tag, className) {
  const element = document.createElement(tag);
  element.className = className;
  return element;
}

class Chart extends HTMLElement {
  static observedAttributes = ["data-figure"];

  /** The element that Plotly draws in. */
  plot = newElement("div", "chart");
  isDrawDue = false;
  drawnWidth = null;
  resizeObserver = new ResizeObserver(() => this.drawIfResized());

  connectedCallback() {
    if (this.children.length === 0) this.append(this.plot, this.saveButtons());
    charts.add(this);
    this.resizeObserver.observe(this);
    this.drawSoon();
  }

  disconnectedCallback() {
    charts.delete(this);
    this.resizeObserver.disconnect();
    // A chart that is only being moved is connected again by then, and keeps its drawing.
    queueMicrotask(() => {
      if (!this.isConnected) window.Plotly?.purge(this.plot);
    });
  }

  attributeChangedCallback() {
    // The old figure must not show meanwhile, or it would stand under the next result's label.
    this.plot.style.visibility = "hidden";
    this.drawSoon();
  }

  drawIfResized() {
    if (this.visibleWidth !== this.drawnWidth) this.drawSoon();
  }

  /** Draws the figure on the next frame, once however often this is called before then. */
  async drawSoon() {
    if (this.isDrawDue) return;
    this.isDrawDue = true;
    if (!window.Plotly) this.reserveHeight();
    await new Promise(requestAnimationFrame);
    // Plotly is over a megabyte, which a visitor who opens no chart need not fetch.
    if (this.visibleWidth > 0) await loadPlotly();
    this.isDrawDue = false;
    // The resize observer draws a hidden chart when it comes into sight.
    this.drawnWidth = this.visibleWidth;
    if (this.drawnWidth > 0) await this.draw();
  }

  /** The width in pixels, or zero while hidden. */
  get visibleWidth() {
    // A closed fold hides its content, yet that keeps its `offsetWidth`.
    return this.closest("details:not([open])") ? 0 : this.offsetWidth;
  }

  /** Takes the figure's room at once, so that the page doesn't jump when Plotly has loaded. */
  reserveHeight() {
    const { layout } = JSON.parse(this.dataset.figure);
    this.plot.style.minHeight = `${layout.height}px`;
  }

  async draw() {
    const { color, fontFamily } = getComputedStyle(this);
    const font = { color, family: fontFamily, size: FONT_SIZE };
    const { data, layout } = this.figure(this.offsetWidth, font);
    if (isMap(layout)) layout.shapes = loopOutlines(this.plot, layout);
    this.plot.style.visibility = "";
    this.plot.style.minHeight = "";
    await Plotly.react(this.plot, data, layout, { ...PLOTLY_CONFIG });
    // These methods are gone if the chart was removed while Plotly drew.
    this.plot.removeAllListeners?.("plotly_click");
    this.plot.on?.("plotly_click", ({ points }) => this.sendClick(points[0], layout.meta ?? {}));
  }

  /** Tells the page which point was clicked, if the figure's `meta` asks for that. */
  sendClick(point, meta) {
    const namesByAxis = Object.entries(meta.picks ?? meta.reports ?? {});
    if (namesByAxis.length === 0) return;
    const detail = { ...meta.with };
    for (const [axis, name] of namesByAxis) detail[name] = point[axis];
    const type = meta.picks ? "recirc-pick" : "recirc-point";
    this.dispatchEvent(new CustomEvent(type, { detail, bubbles: true }));
  }

  /** Returns a fresh copy of the figure, laid out for this width in pixels. */
  figure(width, font) {
    const { data, layout } = JSON.parse(this.dataset.figure);
    layout.width = Math.max(width, layout.meta?.minWidth ?? 0);
    layout.font = font;
    if (isMap(layout)) layout.height = Math.min(layout.height, width + MAP_EXTRA_HEIGHT);
    wrapSubtitle(layout);
    fitMarksToCells(data, layout);
    return { data, layout };
  }

  saveButtons() {
    const buttons = newElement("p", "save-picture hint");
    buttons.append("Save as");
    for (const format of ["png", "svg"]) {
      const button = newElement("button", "jump");
      button.type = "button";
      button.textContent = format.toUpperCase();
      button.onclick = () => this.save(format);
      buttons.append(" ", button);
    }
    return buttons;
  }

  /** Downloads the figure as a picture, with its result's label for a caption. */
  save(format) {
    const { caption } = this.closest("[data-caption]").dataset;
    const { data, layout } = this.figure(PICTURE.width, { ...PICTURE.font });
    layout.paper_bgcolor = PICTURE.background;
    addCaption(layout, caption);
    const [title] = caption.split(":");
    const filename = title.toLowerCase().replace(/\W+/g, "-");
    const size = { width: layout.width, height: layout.height, scale: PICTURE.scale };
    Plotly.downloadImage({ data, layout }, { format, filename, ...size });
  }
}

customElements.define("recirc-chart", Chart);

// Plotly takes a click's point from its throttled hover, which may still be at the last point.
// Ending the hover resets the throttle.
addEventListener("pointerup", () => {
  for (const { plot } of charts) {
    if (plot.layout) Plotly.Fx.unhover(plot);
  }
});

// Opening a fold need not change the size of a chart within it.
const drawOpened = ({ target }) => {
  for (const chart of target.querySelectorAll("recirc-chart")) chart.drawIfResized();
};
addEventListener("toggle", drawOpened, { capture: true });

// The theme is a class of the body, and a chart's text takes its colour.
const themeObserver = new MutationObserver(() => {
  for (const chart of charts) chart.drawSoon();
});
themeObserver.observe(document.body, { attributeFilter: ["class"] });
