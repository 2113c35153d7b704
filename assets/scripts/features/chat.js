// Chat. A conversation is one entry, which each turn replaces. Going back to an earlier turn makes
// a copy, so that no turn is lost. The two sides are the plain and the recirculated model.
import { set, values } from "../controls.js";
import { byId, on, onChange } from "../dom.js";
import { featureOf } from "../features.js";
import { find, keep, replace, wholeEntry } from "../history.js";
import { dismiss, isGoingOn, jobIn, keepResultAs, onJobEnded, start } from "../jobs.js";
import { notify } from "../notices.js";
import { contentsOf, panelKey, setContents } from "../panel-contents.js";
import { entryAround, entryIdOf, leaveHistory, onClick } from "../results.js";
import { ask } from "../server.js";
import { get, put } from "../storage.js";
import { setUndoably } from "../undo.js";
import { answerStartOf } from "./answer-start.js";

// An example or a transcript may bring a system prompt for its own conversation. This key then
// stores that one as `brought`, and the visitor's as `own`.
const BORROWED_SYSTEM = "borrowed system prompt";

const REDRAW_MILLISECONDS = 300;

let scrollsAlong = false; // whether the page follows the turn that is being written

export function wire() {
  onClick("[data-new-chat]", beginEmptyConversation);
  onClick("[data-opening]", beginExample);
  onClick("[data-transcript]", beginTranscript);
  onClick("[data-rewind=edit]", editMessage);
  onClick("[data-rewind=retry]", retry);
  onClick("[data-continue]", continueAnswers);
  onClick("[data-go-on]", goOnFromToken);
  onClick("[data-pick]", pickSide);
  on("keydown", "#chat_message textarea", sendOnEnter);
  // The box is emptied only now, so that a turn that fails or is stopped leaves its message there.
  onJobEnded("chat", (job) => {
    const isUnchanged = values.chat_message === job.controls.chat_message;
    if (job.state !== "done") return;
    if (isUnchanged) set({ chat_message: "" });
    // Any odds were of an earlier message.
    setContents(panelKey("chat_odds", job.controls), { entry: null });
  });
  wireScrolling();
}

/** Starts a "chat" turn or a "chat_odds" job, which goes on from the conversation on show. */
export async function startJob(kind, overrides = {}) {
  const key = panelKey("chat");
  if (kind === "chat" && isGoingOn(jobIn(key))) return;
  scrollsAlong = kind === "chat";
  const id = contentsOf(key).entry;
  const conversation = find(id) ? await wholeEntry(id) : undefined;
  start(kind, overrides, conversation);
}

/** Puts a conversation with a new turn in place of `job.onto`, the entry that it went on from. */
export async function receiveResult(job, entry, html) {
  if (job.kind !== "chat" || !job.onto || !entry.finished) return false;
  // If another tab has changed that one meanwhile, both are kept.
  const inHistory = await wholeEntry(job.onto.id);
  const id = inHistory?.result === job.onto.result ? job.onto.id : job.id;
  await keepResultAs(id, job, entry, html);
  return true;
}

/** Makes an entry the conversation on show. With null, that is an empty one. */
async function show(entry, controls = {}) {
  leaveHistory();
  if (entry) await keep(entry);
  setUndoably({ ...controls, ...featureOf("chat").tabs });
  dismissTurn();
  setContents(panelKey("chat"), { entry: entry?.id ?? null, job: null });
  setContents(panelKey("chat_odds"), { entry: null, job: null });
}

/** Dismisses any turn that is being written, or that ended early. */
function dismissTurn() {
  const job = jobIn(panelKey("chat"));
  if (job) dismiss(job);
}

async function beginEmptyConversation() {
  set({ chat_system: await visitorsSystemPrompt() });
  await put({ [BORROWED_SYSTEM]: undefined });
  await show(null);
}

async function beginExample(button) {
  await begin({ example: Number(button.dataset.opening) });
  await startJob("chat");
}

/** Imports the transcript that a button carries, or else the one in the message box. */
function beginTranscript(button) {
  const { transcript } = button.dataset;
  return begin({ transcript: transcript ? JSON.parse(transcript) : values.chat_message });
}

/** Shows a new conversation that begins with a bundled example's turns, or a transcript's. */
async function begin({ example = null, transcript = "" }) {
  const { entry, controls } = await ask("opening", { model: values.model, transcript, example });
  const own = await visitorsSystemPrompt();
  const brought = controls.chat_system;
  await put({ [BORROWED_SYSTEM]: brought ? { own, brought } : undefined });
  // The visitor's system prompt is not lost, so this needs no Undo.
  set({ chat_system: brought ?? own });
  await show(entry, controls);
}

/** Returns the visitor's system prompt, even while a borrowed one has taken its place. */
async function visitorsSystemPrompt() {
  const borrowed = await get(BORROWED_SYSTEM);
  const inBox = values.chat_system;
  if (borrowed && (inBox === borrowed.brought || inBox === "")) return borrowed.own;
  return inBox;
}

function turnIndexOf(element) {
  return Number(element.closest(".turn").dataset.turn);
}

/** Goes back to before the turn that an element stands in, and returns that turn's message. */
async function rewind(element, { putsMessageInBox }) {
  const original = await entryAround(element);
  const { entry, message } = await ask("rewind", { entry: original, turns: turnIndexOf(element) });
  const controls = { model: original.label.model };
  if (putsMessageInBox) controls.chat_message = message;
  await show(entry, controls);
  notify("The conversation as it was is kept in History.");
  return message;
}

async function editMessage(button) {
  await rewind(button, { putsMessageInBox: true });
  document.querySelector("#chat_message textarea").focus({ preventScroll: true });
  // The shorter conversation is drawn meanwhile, and a notice takes the foot of the page.
  setTimeout(() => byId("chat_message").scrollIntoView({ block: "center" }), REDRAW_MILLISECONDS);
}

async function answerAgain(element, overrides = {}) {
  const message = await rewind(element, { putsMessageInBox: false });
  await startJob("chat", { chat_message: message, ...overrides });
}

async function retry(button) {
  if (values.chat_temperature) {
    set({ chat_seed: Number.isInteger(values.chat_seed) ? values.chat_seed + 1 : 0 });
  } else {
    notify("At temperature 0, the same setting gives the same answer. Change either for another.");
  }
  await answerAgain(button);
}

/** Has both sides write the last turn again, with the options that it had, but further. */
async function continueAnswers(button) {
  const entry = await entryAround(button);
  const { request } = JSON.parse(entry.result).turns[turnIndexOf(button)];
  setUndoably({ ...entry.controls, chat_max_new_tokens: Number(button.dataset.continue) });
  await answerAgain(button, { chat_answer_start: request.answer_start });
}

/** Answers a turn again. Both sides begin as before, and then take the token that was clicked. */
async function goOnFromToken(button) {
  if (find(entryIdOf(button)).kind !== "chat") return;
  const entry = await entryAround(button);
  const turn = JSON.parse(entry.result).turns[turnIndexOf(button)];
  await answerAgain(button, { chat_answer_start: answerStartOf(button, turn) });
}

/** Lets both sides go on from one side's last answer, or with no side named, each from its own. */
async function pickSide(button) {
  const original = await entryAround(button);
  if (contentsOf(panelKey("chat")).entry === original.id) dismissTurn();
  const { entry, html } = await ask("pick", { entry: original, side: button.dataset.pick || null });
  await replace({ ...entry, html });
}

function sendOnEnter(box, event) {
  if (event.key !== "Enter" || event.shiftKey) return;
  event.preventDefault();
  event.stopPropagation();
  // Gradio may not have reported the last keys yet.
  set({ chat_message: box.value });
  startJob("chat");
}

/** Keeps the message box in view as a turn grows above it, until the visitor scrolls or clicks. */
function wireScrolling() {
  for (const type of ["wheel", "touchmove", "pointerdown"]) {
    on(type, "body", () => {
      scrollsAlong = false;
    });
  }
  onChange(() => {
    if (!scrollsAlong || values.tab !== featureOf("chat").tabs.tab) return;
    requestAnimationFrame(() => byId("chat_message").scrollIntoView({ block: "nearest" }));
  });
}
