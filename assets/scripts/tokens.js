// Picking a token of a text, by click or arrow key. A text is one tab stop, however long it is.
import { on, setHtml } from "./dom.js";
import { attempt } from "./notices.js";
import { entryAround } from "./results.js";
import { ask } from "./server.js";

// The server gets this many tokens around a picked one, as the text for Look inside.
const TOKENS_BEFORE = 400;
const TOKENS_AFTER = 100;
const KEY_STEPS = { ArrowRight: 1, ArrowLeft: -1 };

// What a pick does, by the `data-picks` attribute of the text.
const actions = new Map();

/**
 * Says what a pick does in the texts with this `data-picks`. `act` is given the token's element
 * and its `data-index`. After an arrow key it waits for Enter, unless `followsArrows` is set.
 */
export function onTokenPicked(name, act, { followsArrows = false } = {}) {
  actions.set(name, { act, followsArrows });
}

export function wireTokens() {
  onTokenPicked("rivals", showAlternatives, { followsArrows: true });
  on("click", "[data-picks] [data-index]", (token) => {
    select(token);
    actOn(token);
  });
  on("keydown", "[data-picks]", handleKey);
}

function handleKey(text, event) {
  const picked = text.querySelector(".picked");
  if (event.key === "Enter" && picked) actOn(picked);
  const step = KEY_STEPS[event.key];
  if (!step) return;

  event.preventDefault();
  const tokens = [...text.querySelectorAll("[data-index]")].filter((token) => token.offsetParent);
  const first = text.querySelector("[data-index]:not(.template)");
  const next = picked ? tokens[tokens.indexOf(picked) + step] : first;
  if (!next) return;
  select(next);
  if (actions.get(text.dataset.picks).followsArrows) actOn(next);
}

function select(token) {
  token.closest("[data-picks]").querySelector(".picked")?.classList.remove("picked");
  token.classList.add("picked");
  token.scrollIntoView({ block: "nearest" });
}

function actOn(token) {
  const { act } = actions.get(token.closest("[data-picks]").dataset.picks);
  attempt(() => act(token, Number(token.dataset.index)));
}

/** Shows, below a scored text, what both models expected in a token's place. */
async function showAlternatives(token, index) {
  const entry = await entryAround(token);
  const result = JSON.parse(entry.result);
  const { tokens } = result.score ?? result; // A result either has a score or is one.
  const first = Math.max(0, index - TOKENS_BEFORE);
  const nearby = tokens.slice(first, index + TOKENS_AFTER);
  const html = await ask("token", { tokens: nearby, index: index - first });
  if (!token.classList.contains("picked")) return;

  const details = token.closest(".token-view").querySelector(".rivals");
  // The token's index within the answer, which features/answer-start.js reads.
  details.dataset.answerAt = index - tokens.findIndex(({ role }) => role === "answer");
  setHtml(details, html);
  details.scrollIntoView({ block: "nearest" });
}
