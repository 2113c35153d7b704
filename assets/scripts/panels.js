// A panel shows one feature's job and result for the present model, and says when the controls
// have changed since that result was made.
//
// An entry is a result with its label. A stored result is the ready-made one that the server has
// for a model, and is "borrowed" if another model made it. A large control is a pasted text or a list of files.
import { differences, values, without } from "./controls.js";
import { copyOf, on, onChange, setHtml, setText } from "./dom.js";
import { featureOf } from "./features.js";
import { drawing, entries, find, unkept } from "./history.js";
import { showJobs } from "./job-rows.js";
import { jobIn } from "./jobs.js";
import { entryIn, exampleIds, panelKey, setContents } from "./panel-contents.js";
import { app } from "./server.js";
import { setUndoably } from "./undo.js";

const LIST_FORMAT = new Intl.ListFormat("en");

class Panel extends HTMLElement {
  connectedCallback() {
    if (this.children.length) return;
    this.append(copyOf("panel-parts"));
    onChange(() => this.draw());
  }

  get feature() {
    return featureOf(this.dataset.kind);
  }

  get key() {
    return panelKey(this.dataset.kind);
  }

  draw() {
    const [jobRow, partialResult, remark, result] = this.children;
    const job = jobIn(this.key);
    const partialHtml = partialHtmlOf(job);
    // A running job's partial result takes the last result's place, unless it will be added to it.
    const isReplaced = partialHtml && job.state === "running" && !this.feature.appends;
    const entry = isReplaced ? null : entryIn(this.key);

    showJobs(jobRow, job ? [job] : []);
    partialResult.dataset.state = job?.state ?? "";
    setHtml(partialResult, partialHtml);
    setHtml(result, entry ? drawing(entry.id) : "");
    this.drawRemark(remark, entry, job);
  }

  /** Draws the line above a result, which names it and says whether it is out of date. */
  drawRemark(remark, entry, job) {
    const [text, goBackButton, storedButton] = remark.children;
    const changedControls = this.controlsChangedSince(entry);
    const warning = outOfDateWarning(entry, job, changedControls);
    const name = this.nameOf(entry);
    setText(text, (name ? `${name}. ${warning}` : warning).trim());
    this.classList.toggle("earlier", warning !== "");
    this.classList.toggle("borrowed", isBorrowed(entry));

    // An entry keeps only a fingerprint of a large control, which can't be set back.
    goBackButton.hidden = changedControls.every((control) => app.largeControls.includes(control));
    setText(storedButton, `Show the ${this.feature.storedName.toLowerCase()}`);
    storedButton.hidden = !this.canReturnToStored(entry, job);
    remark.hidden = !text.textContent && storedButton.hidden;
  }

  /** Lists the controls that an entry depends on, and that have other values now. */
  controlsChangedSince(entry) {
    // A conversation is never out of date, since each turn states its own setting.
    if (!entry || this.feature.appends || isBorrowed(entry)) return [];
    return differences(entry.controls);
  }

  /** Returns the name that the visitor gave an entry, or that of a stored result, if any. */
  nameOf(entry) {
    if (!entry) return "";
    if (entry.name) return entry.name;
    if (isBorrowed(entry)) return `Recorded with ${entry.label.model}, not with your model`;
    const isStored = entry.id === exampleIds.get(this.key);
    return isStored && !isBlank(entry) ? this.feature.storedName : "";
  }

  canReturnToStored(entry, job) {
    if (!entry || !this.feature.returnsToStored) return false;
    if (job?.state === "running" && !addsToResult(job)) return false;
    const stored = find(exampleIds.get(this.key));
    return Boolean(stored) && !isBlank(stored) && stored.id !== entry.id;
  }
}

/** Returns the HTML of a job's unfinished result. One that History keeps is shown as any entry. */
function partialHtmlOf(job) {
  if (!job || !unkept.has(job.id) || entries.has(job.id)) return "";
  return drawing(job.id);
}

/** Says why an entry is not the answer to what the page asks now, or returns "" if it is. */
function outOfDateWarning(entry, job, changedControls) {
  if (changedControls.length) {
    // A new question brings other changes with it, which would only confuse.
    const named = changedControls.includes("prompt") ? ["prompt"] : changedControls;
    const names = LIST_FORMAT.format(new Set(named.map((name) => app.labels[name])));
    return `This result is not for the ${names} that you have now.`;
  }
  if (!entry || isBlank(entry)) return "";
  const hasLaterJob = job && job.id !== entry.id && !addsToResult(job);
  return hasLaterJob ? "An earlier result." : "";
}

function isBorrowed(entry) {
  return Boolean(entry) && entry.label.model !== values.model;
}

/** Says whether a job extends the result in its own panel. `onto` is the entry it began from. */
function addsToResult(job) {
  return job.onto?.kind === job.kind;
}

/** Says whether an entry only stands in for a result, as a map with no cells does. */
function isBlank(entry) {
  return !entry.label.text;
}

export function wirePanels() {
  customElements.define("recirc-panel", Panel);
  on("click", "[data-go-back]", (button) => {
    const entry = entryIn(button.closest("recirc-panel").key);
    setUndoably(without(app.largeControls, entry.controls));
  });
  on("click", "[data-put-away]", (button) => {
    setContents(button.closest("recirc-panel").key, { entry: null, job: null });
  });
}
