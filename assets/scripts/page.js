// What the page's charts and its in-browser events share.
window.recirc = {
  clicked: null,
  pair: null,
  markPair(source, destination) {
    this.pair = { source, destination };
    document.dispatchEvent(new Event("recirc-pair"));
  },
};

// The answers stream in below the first screen, so a comparison scrolls just far enough to show them.
document.addEventListener("click", (event) => {
  if (!event.target.closest?.("#compare, #examples button")) return;
  const still = matchMedia("(prefers-reduced-motion: reduce)").matches;
  document.getElementById("answers").scrollIntoView({ block: "nearest", behavior: still ? "instant" : "smooth" });
});

// Two links that differ only in their prompt differ only after the #, for which a browser loads nothing.
addEventListener("hashchange", () => location.reload());
