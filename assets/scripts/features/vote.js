// The blind vote, by button or by key. Each vote is stored as it is cast.
//
// The ballot is the element that shows one pair of answers, with the buttons to vote on it.
import { values } from "../controls.js";
import { byId, on } from "../dom.js";
import { featureOf } from "../features.js";
import { replace, wholeEntry } from "../history.js";
import { onJobEnded } from "../jobs.js";
import { attempt } from "../notices.js";
import { panelKey, setContents } from "../panel-contents.js";
import { entryIdOf } from "../results.js";
import { ask } from "../server.js";

const TAKE_BACK = "";
const VOTES_BY_LETTER = { l: "left", r: "right", t: "tie" };
// These keys scroll or edit elsewhere, so they count only while the focus is in the ballot.
const VOTES_IN_BALLOT = { ArrowLeft: "left", ArrowRight: "right", Backspace: TAKE_BACK };

let isCasting = false;

export function wire() {
  on("click", "[data-vote]", (button) => cast(button, button.dataset.vote));
  on("click", "[data-reveal]", (button) => change(button, "reveal", {}));
  on("keydown", "body", (_, event) => voteByKey(event));
  onJobEnded("vote", (job) => {
    // Labelled answers would stand right below the ballot. They stay in History.
    setContents(panelKey("list", job.controls), { entry: null });
    const isTyping = document.activeElement.matches("textarea, input");
    if (!isTyping) setTimeout(focusNewBallot);
  });
}

/** Casts a vote on the ballot that an element stands in. */
function cast(element, vote) {
  const isOnOffer = element.closest(".ballot").querySelector(`[data-vote="${vote}"]`);
  if (isOnOffer) change(element, "vote", { vote: vote === TAKE_BACK ? null : vote });
}

/** Has this route of the server change the ballot that an element stands in. */
async function change(element, route, parameters) {
  if (isCasting) return; // A second press would fall on a pair that nobody has seen.
  isCasting = true;
  const id = entryIdOf(element);
  const container = element.closest("recirc-panel, #beside");
  await attempt(async () => {
    const { entry, html } = await ask(route, { entry: await wholeEntry(id), ...parameters });
    await replace({ ...entry, html });
  });
  // This waits until the next pair is drawn.
  setTimeout(() => {
    isCasting = false;
    container.querySelector(`[data-entry="${id}"] .ballot`)?.focus({ preventScroll: true });
  });
}

function voteByKey(event) {
  const { key, target } = event;
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("textarea, input:not([type=radio])")) return;

  const focusedBallot = target.closest(".ballot");
  const ballot = focusedBallot ?? ballotInSight();
  const votesByKey = focusedBallot ? VOTES_IN_BALLOT : {};
  const vote = VOTES_BY_LETTER[key.toLowerCase()] ?? votesByKey[key];
  if (!ballot || vote === undefined) return;
  event.preventDefault();
  cast(ballot, vote);
}

function ballotInSight() {
  const isOnItsTab = values.tab === featureOf("vote").tabs.tab;
  if (!isOnItsTab || !byId("history").hidden) return null;
  return document.querySelector("#vote-panel .ballot");
}

function focusNewBallot() {
  const ballot = document.querySelector("#vote-panel .ballot");
  ballot?.focus({ preventScroll: true });
  ballot?.scrollIntoView({ block: "center" });
}
