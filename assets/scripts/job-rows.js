// A row for each job, with its own Stop: in its panel, or else in the tray at the foot of the page.
import { byId, on, onChange, setRows, setText } from "./dom.js";
import { featureOf } from "./features.js";
import { dismiss, jobIn, jobs, resume, stop } from "./jobs.js";
import { isInSight } from "./panel-contents.js";

// These are by the `data-job` of a row's button.
const BUTTON_ACTIONS = {
  stop,
  resume,
  dismiss,
  keep: (job) => resume(job, { endHere: true }),
};

/** Makes the rows in `parent` those of these jobs. */
export function showJobs(parent, shownJobs) {
  setRows(parent, shownJobs, "job-row", (row, job) => {
    row.dataset.state = job.state;
    row.dataset.kind = job.kind;
    fillText(row, job);
    fillProgressBar(row.querySelector("progress"), job);
    fillButtons(row, job);
  });
}

function fillText(row, job) {
  const part = (name) => row.querySelector(`[data-part-of=${name}]`);
  // The server labels a job once it has read the controls.
  const label = job.label ?? { title: featureOf(job.kind).title, model: job.controls.model };
  setText(part("title"), label.title);
  setText(part("about"), `${label.setting ?? ""} on ${label.model}`.trim());
  setText(part("said"), stateInWords(job));
}

function stateInWords(job) {
  if (job.state === "stopped") return "Stopped before its end.";
  if (job.state !== "running") return job.message;
  if (job.stopping) return "Stopping";
  return [job.progress, job.left].filter(Boolean).join(", ");
}

function fillProgressBar(bar, job) {
  bar.hidden = job.state !== "running";
  if (typeof job.fraction === "number") bar.setAttribute("value", job.fraction);
  else bar.removeAttribute("value");
}

function fillButtons(row, job) {
  const button = (name) => row.querySelector(`[data-job=${name}]`);
  const feature = featureOf(job.kind);
  const isRunning = job.state === "running";
  const canResume = job.state === "stopped" || job.state === "paused";
  setText(button("resume"), feature.resumable ? "Go on" : "Start again");
  button("stop").hidden = !isRunning;
  button("resume").hidden = !canResume;
  button("keep").hidden = !(canResume && feature.keepsCheckpoints && job.progressed);
  button("dismiss").hidden = isRunning;
}

/** Says whether a job has a row in the tray. It needs none while its panel shows it. */
function belongsInTray(job) {
  return !(isInSight(job.kind, job.place) && jobIn(job.place) === job);
}

export function wireJobRows() {
  on("click", "[data-job]", (button) => {
    const job = jobs.get(button.closest(".job").dataset.id);
    BUTTON_ACTIONS[button.dataset.job](job);
  });
  onChange(() => showJobs(byId("jobs"), [...jobs.values()].filter(belongsInTray)));

  const tray = byId("tray");
  const leaveRoomForTray = () => {
    document.body.style.setProperty("--tray", `${tray.offsetHeight}px`);
  };
  new ResizeObserver(leaveRoomForTray).observe(tray);
}
