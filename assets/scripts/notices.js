// Short messages at the foot of the page, each with at most one thing to do, such as Undo.
import { byId, copyOf } from "./dom.js";

const MOST_NOTICES = 3;
const PASSING_MILLISECONDS = 12_000;

/**
 * Shows a notice, and returns its action button.
 *
 * With `act`, it has a button of this `label` that calls it. A notice that is `lasting` or names a
 * `problem` stays until it is answered. Any other goes after a while, or to make room for a newer.
 */
export function notify(text, { label, act, lasting = false, problem = false } = {}) {
  const notice = copyOf("notice-row").firstElementChild;
  const [message, actionButton, closeButton] = notice.children;
  const close = () => notice.remove();
  message.textContent = text;
  actionButton.textContent = label;
  actionButton.hidden = !act;
  actionButton.addEventListener("click", () => act());
  actionButton.addEventListener("click", close);
  closeButton.addEventListener("click", close);

  const isPassing = !lasting && !problem;
  notice.classList.toggle("problem", problem);
  notice.classList.toggle("passing", isPassing);
  if (isPassing) setTimeout(close, PASSING_MILLISECONDS);

  const notices = byId("notices");
  if (notices.children.length >= MOST_NOTICES) notices.querySelector(".passing")?.remove();
  notices.append(notice);
  notice.scrollIntoView({ block: "nearest" });
  return actionButton;
}

/** Shows a lasting notice whose Undo button calls `undo`, and returns that button. */
export function offerUndo(text, undo) {
  return notify(text, { label: "Undo", act: undo, lasting: true });
}

/** Does what a visitor asked for. It clears earlier problems, and shows any error as a new one. */
export async function attempt(work) {
  for (const notice of byId("notices").querySelectorAll(".problem")) notice.remove();
  try {
    await work();
  } catch (error) {
    notify(error.message, { problem: true });
  }
}
