// Picks a token by click or arrow key. The text is one tab stop, however many tokens it has.
function pick(token) {
  if (!token?.dataset.index) return;
  element.querySelector(".picked")?.classList.remove("picked");
  token.classList.add("picked");
  token.scrollIntoView({ block: "nearest" });
  trigger("select", { index: Number(token.dataset.index) });
}

element.addEventListener("click", (event) => pick(event.target.closest("[data-index]")));
element.addEventListener("keydown", (event) => {
  const step = { ArrowRight: "nextElementSibling", ArrowLeft: "previousElementSibling" }[event.key];
  if (!step) return;
  event.preventDefault();
  const picked = element.querySelector(".picked");
  pick(picked ? picked[step] : element.querySelector("[data-index]:not(.template)"));
});
