// Off Spaces, only the browser knows the address that the visitor reached the page by.
watch("value", () => {
  const box = element.querySelector("input");
  if (box) box.value = (box.dataset.page || location.origin + location.pathname) + box.dataset.address;
});

element.addEventListener("click", async (event) => {
  const box = element.querySelector("input");
  box?.select();
  if (!event.target.matches("button")) return;
  try {
    await navigator.clipboard.writeText(box.value);
    event.target.textContent = "Copied";
  } catch {
    event.target.textContent = "Selected: press Ctrl+C";
  }
});
