// Look inside: opening a view on a text, a cell of the lens, and the steps of the tour.
//
// The views are "meter", "lens" and "ripple". `inside_at` is the index of a character in the text,
// and picks the token to look at.
import { pick, set, values, watchControls, without } from "../controls.js";
import { on, onChange, setHtml } from "../dom.js";
import { featureOf } from "../features.js";
import { start } from "../jobs.js";
import { SETTING_CONTROLS } from "../models.js";
import { attempt, notify } from "../notices.js";
import { entryAround, leaveHistory } from "../results.js";
import { app, ask } from "../server.js";
import { onTokenPicked } from "../tokens.js";
import { wireTourSteps } from "../tour-steps.js";
import { setUndoably } from "../undo.js";

export function wire() {
  on("click", "[data-look]", lookFromButton);
  onTokenPicked("look", lookFromToken);
  // A position in one text means nothing in another.
  watchControls((names) => {
    if (names.includes("inside_text") && !names.includes("inside_at")) set({ inside_at: null });
  });
  // The style sheet uses this attribute to hide the text while the tour is open.
  onChange(() => {
    document.body.dataset.view = values.inside_tab;
  });

  on("change", ".cell-picker select", (menu) => attempt(() => showCell(menu.form)));
  on("recirc-point", "form.lens", (form, { detail }) => {
    form.layer.value = detail.layer;
    form.token.value = detail.token;
    attempt(() => showCell(form));
  });
  wireTourSteps();
}

/** A button that names no view uses the open one, and one with no values uses Compare's prompt. */
function lookFromButton(button) {
  const { dataset } = button;
  const fromCompare = { inside_text: values.prompt, inside_at: null };
  look(dataset.look || openView(), dataset.with ? valuesIn(button) : fromCompare);
}

/** Returns the values in `data-with`, less the setting if that is another model's. */
function valuesIn(element) {
  const given = JSON.parse(element.dataset.with);
  return element.closest(".borrowed") ? without(SETTING_CONTROLS, given) : given;
}

function lookFromToken(token, character) {
  const { dataset } = token.parentElement;
  const controls = { inside_text: dataset.text, inside_at: character };
  look(dataset.view, { ...valuesIn(token.parentElement), ...controls });
}

/** Returns the kind of the view whose subtab is open. */
function openView() {
  const isOpen = (kind) => featureOf(kind).tabs.inside_tab === values.inside_tab;
  return Object.keys(app.features).find(isOpen);
}

/** Sets these controls, opens a view and runs it. Only the tour's buttons bring a setting along. */
function look(kind, controls) {
  const { tabs } = featureOf(kind);
  leaveHistory();
  if (values.tab !== tabs.tab) scrollTo(0, 0);

  const isOverwritten = (name) => name in controls && controls[name] !== values[name];
  const overwritten = pick(SETTING_CONTROLS.filter(isOverwritten));
  setUndoably({ ...controls, ...tabs });
  if (Object.keys(overwritten).length) {
    const goBack = () => set(overwritten);
    notify("The loop is now the tour's.", { label: "Back to mine", act: goBack });
  }
  start(kind, { by_click: true });
}

/** Shows what both sides would predict at the layer and token that the lens's menus name. */
async function showCell(form) {
  const layer = Number(form.layer.value);
  const token = Number(form.token.value);
  const entry = await entryAround(form);
  const lens = JSON.parse(entry.result);
  const piece = lens.pieces[lens.window[0] + token];
  const html = await ask("cell", { cell: lens.rows[layer][token], layer, piece });

  const isStillChosen = Number(form.layer.value) === layer && Number(form.token.value) === token;
  if (!isStillChosen) return;
  const details = form.querySelector(".rivals");
  setHtml(details, html);
  details.scrollIntoView({ block: "nearest" });
}
