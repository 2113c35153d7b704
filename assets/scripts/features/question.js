// What the map for a question and the strength slider share: each follows the comparisons.
import { differences, pick, values } from "../controls.js";
import { isGoingOn, jobIn, onJobEnded } from "../jobs.js";
import { entryIn, isInSight, panelKey } from "../panel-contents.js";

/** These say by which two ways of going on the odds are told. */
export const CONTRAST_CONTROLS = ["map_toward", "map_against", "map_lead"];
/** These decide what the answer is, apart from the setting. */
export const QUESTION_CONTROLS = [
  "model",
  "prompt",
  "system",
  "answer_start",
  "temperature",
  "seed",
  "top_p",
  "repetition_penalty",
  "bos",
];

/** Calls `act` after each comparison of the present question, if this kind's panel is in sight. */
export function afterComparison(kind, act) {
  onJobEnded("compare", (job) => {
    const isPresent = differences(pick(QUESTION_CONTROLS, job.controls)).length === 0;
    if (job.state === "done" && isPresent && isInSight(kind, panelKey(kind))) act();
  });
}

/**
 * Says whether a kind's panel has a job or a result for the present question, and for the present
 * values of these further controls. A job that the visitor has stopped counts, and stays stopped.
 */
export function isUpToDate(kind, furtherControls) {
  const names = [...QUESTION_CONTROLS, ...CONTRAST_CONTROLS, ...furtherControls];
  const key = panelKey(kind, values);
  const job = jobIn(key);
  const isJobOnShow = isGoingOn(job) || job?.state === "stopped";
  const controls = isJobOnShow ? job.controls : entryIn(key)?.controls;
  return Boolean(controls) && differences(pick(names, controls)).length === 0;
}
