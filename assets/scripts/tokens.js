// Picks a token by click or arrow key. A text is one tab stop, however many tokens it has.
import { on, setHtml } from "./dom.js";
import { whole } from "./history.js";
import { start } from "./jobs.js";
import { attempt } from "./notices.js";
import { ask } from "./server.js";

const PICKS = {
  async rivals(token, index) {
    const { result } = await whole(token.closest("[data-entry]").dataset.entry);
    const record = JSON.parse(result);
    const html = await ask("token", { token: (record.score ?? record).tokens[index] });
    if (!token.classList.contains("picked")) return;
    const rivals = token.closest(".token-view").querySelector(".rivals");
    setHtml(rivals, html);
    rivals.scrollIntoView({ block: "nearest" });
  },
  position(token, index) {
    if (token.closest("recirc-panel")) start("experiment", { position: index });
  },
};

function select(token) {
  if (!token?.dataset.index) return false;
  token.parentElement.querySelector(".picked")?.classList.remove("picked");
  token.classList.add("picked");
  token.scrollIntoView({ block: "nearest" });
  return true;
}

const act = (token) => attempt(() => PICKS[token.parentElement.dataset.picks](token, Number(token.dataset.index)));

export function wireTokens() {
  on("click", "[data-picks] [data-index]", (token) => select(token) && act(token));
  on("keydown", "[data-picks]", (text, event) => {
    const step = { ArrowRight: "nextElementSibling", ArrowLeft: "previousElementSibling" }[event.key];
    const picked = text.querySelector(".picked");
    if (event.key === "Enter" && picked) act(picked);
    if (!step) return;
    event.preventDefault();
    const next = picked ? picked[step] : text.querySelector("[data-index]:not(.template)");
    // A pick that starts a job waits for Enter.
    if (select(next) && text.dataset.picks === "rivals") act(next);
  });
}
