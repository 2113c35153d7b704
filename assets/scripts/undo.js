// Setting controls without losing words that the visitor has typed.
import { isPageOwn, pick, set } from "./controls.js";
import { entries } from "./history.js";
import { offerUndo } from "./notices.js";
import { app } from "./server.js";

const QUOTED_CHARACTERS = 60;

/**
 * The present model's examples: the `prompts` of those to run, and the controls' values for each
 * recorded one, by its task. Any other prompt is the visitor's own work.
 */
export const examples = { prompts: [], showcases: {} };

export function isOfShowcase(prompt) {
  return Object.values(examples.showcases).some((showcase) => showcase.prompt === prompt);
}

/** Sets controls, and offers Undo if that overwrites the only copy of some typed words. */
export function setUndoably(changes) {
  const before = pick(Object.keys(changes));
  const lost = app.undoable.find((name) => wouldLose(name, before[name], changes[name]));
  set(changes);
  if (!lost) return;
  const quote = before[lost].slice(0, QUOTED_CHARACTERS);
  offerUndo(`Your ${app.labels[lost]} was replaced: “${quote}”`, () => set(before));
}

function wouldLose(name, oldText, newText) {
  if (!oldText?.trim() || oldText === newText) return false;
  if (isPageOwn(name, oldText) || examples.prompts.includes(oldText)) return false;
  if (isOfShowcase(oldText)) return false;
  const isInHistory = [...entries.values()].some((entry) => entry.controls[name] === oldText);
  return !isInHistory;
}
