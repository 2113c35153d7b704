// Measuring the cells that are clicked on a screened map: one after another, and all on that map's
// own text. The map gains each cell in place, so that clicks don't fill History.
//
// A cell is one loop, and a screened map has only a quick estimate for each. A job that measures
// one cell has `controls.one_cell` set. A job's `place` is the key of its panel.
import { differences, pick, values } from "../controls.js";
import { on } from "../dom.js";
import { entries, find, wholeEntry } from "../history.js";
import { dismiss, isGoingOn, jobIn, keepResultAs, newJob, onJobEnded, resume } from "../jobs.js";
import { covers } from "../merging.js";
import { attempt } from "../notices.js";
import { entryIn, panelKey } from "../panel-contents.js";
import { app } from "../server.js";

const TEXT_HAS_CHANGED =
  "The loop is picked, but not measured: this map is of a text that you have since changed. " +
  "Estimate the map again, for a map of its own. This one stays in History.";

// Each has the `key` of its panel, the `mapId` that was clicked, and the `controls` for its job.
let waitingCells = [];
let isStarting = false;
// For the id of each map that has gained a cell, the id that the extended map has.
const extendedIds = new Map();

export function wire() {
  // loop-picking.js has set the source and the destination by now.
  on("recirc-pick", "#map-panel .result", (result, { detail }) => {
    if (detail.screened) attempt(() => measurePickedCell(result.dataset.entry));
  });
  onJobEnded("map", (job) => {
    waitingCells = waitingCells.filter((cell) => outlastsJob(cell, job));
    if (waitingCells.length) attempt(measureNext);
  });
}

/**
 * Keeps a map that has gained a cell. It replaces the map that was extended, `job.onto`, unless
 * that is the server's example or has cells that the new one lacks. Then the new map gets a new id.
 */
export async function receiveResult(job, entry, html) {
  if (!job.controls.one_cell) return false;
  if (entry.finished) {
    const id = (await canReplace(job.onto.id, entry)) ? job.onto.id : job.id;
    extendedIds.set(job.onto.id, id);
    await keepResultAs(id, job, { ...entry, controls: job.onto.controls }, html);
  }
  return true;
}

/** Says whether History has a map with this id, and the new entry has all of its cells. */
async function canReplace(earlierId, entry) {
  if (!entries.has(earlierId)) return false;
  const earlier = JSON.parse((await wholeEntry(earlierId)).result);
  return Boolean(earlier) && covers(JSON.parse(entry.result).cells, earlier.cells, "cells");
}

/** Queues the picked loop, as a cell of the map with this id. */
function measurePickedCell(mapId) {
  const key = panelKey("map");
  const map = find(mapId) ?? entryIn(key);
  if (!map?.finished) return;
  // The controls named "own_…" hold the visitor's pasted text and files.
  const ownTextControls = Object.keys(map.controls).filter((name) => name.startsWith("own_"));
  const changedSinceScreening = differences(pick(ownTextControls, map.controls));
  if (changedSinceScreening.length) throw new Error(TEXT_HAS_CHANGED);

  const mapText = map.controls.map_text ?? app.defaults.map_text;
  const controls = { ...values, map_text: mapText, one_cell: true };
  if (!isAlreadyAskedFor(key, controls)) waitingCells.push({ key, mapId: map.id, controls });
  return measureNext();
}

function isAlreadyAskedFor(key, { source, destination }) {
  const pending = waitingCells.filter((cell) => cell.key === key);
  const job = jobIn(key);
  if (isGoingOn(job) && job.controls.one_cell) pending.push(job);
  return pending.some(
    ({ controls }) => controls.source === source && controls.destination === destination,
  );
}

/** Says whether a cell still waits once a job has ended. */
function outlastsJob(cell, job) {
  if (cell.key !== job.place) return true;
  if (job.state !== "done") return false; // A stop or a failure drops every waiting cell.
  // Clicks on an earlier map don't belong on a new one, whose id is that of its job.
  return job.controls.one_cell || cell.mapId === job.id;
}

/** Starts the first waiting cell in each panel where nothing is running. */
async function measureNext() {
  const cell = waitingCells.find(({ key }) => !isGoingOn(jobIn(key)));
  if (isStarting || !cell) return;
  isStarting = true;
  waitingCells = waitingCells.filter((other) => other !== cell);
  try {
    await startCell(cell);
  } finally {
    isStarting = false;
  }
  return measureNext();
}

async function startCell({ key, mapId, controls }) {
  const shownId = entryIn(key)?.id;
  // The visitor may have opened another map since the click, and the cell is not of its text.
  if (!shownId || (shownId !== mapId && shownId !== extendedIds.get(mapId))) return;
  const map = await wholeEntry(shownId);
  if (!map.finished) return;
  const earlierJob = jobIn(key);
  if (earlierJob) dismiss(earlierJob);
  await resume(newJob("map", controls, map));
}
