// A click is a new request, and so gives a paused job a new ZeroGPU token.
element.addEventListener("click", (event) => event.target.matches(".go-on") && trigger("submit"));
