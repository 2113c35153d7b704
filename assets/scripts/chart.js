// Runs once for each chart, with Gradio's element, props, trigger and watch. The value is a Plotly figure as JSON.
// Gradio redraws `element` from its template on every change, so the plot lives beside it.
const plot = document.createElement("div");
plot.className = "chart";
element.after(plot);
let listening = false;

function pairOutline(layout) {
  const { source, destination } = recirc.pair ?? {};
  const valid = Number.isInteger(source) && Number.isInteger(destination) && source > destination;
  if (!layout.meta?.marksPair || !valid) return [];
  const box = { x0: destination - 0.6, x1: destination + 0.6, y0: source - 0.6, y1: source + 0.6 };
  return [{ type: "rect", name: "selected", ...box, line: { color: layout.font.color, width: 2.5 } }];
}

async function draw() {
  plot.hidden = !props.value;
  if (!plot.offsetWidth) return;
  const { data, layout } = JSON.parse(props.value);
  const style = getComputedStyle(plot);
  layout.width = plot.offsetWidth;
  layout.font = { color: style.color, family: style.fontFamily, size: 12 };
  layout.shapes = [...(layout.shapes ?? []), ...pairOutline(layout)];
  if (layout.meta?.marksPair) layout.height = Math.min(layout.height, layout.width + 50);
  // Gaps are in pixels, so tiles that should look half size have to follow the chart's.
  for (const trace of data.filter((each) => each.meta === "shrink")) {
    trace.xgap = (0.5 * (layout.width - 52)) / trace.x.length;
    trace.ygap = (0.5 * (layout.height - 86)) / trace.y.length;
  }
  await Plotly.react(plot, data, layout, { displayModeBar: false, doubleClick: false, doubleClickDelay: 0 });
  if (listening) return;
  listening = true;
  plot.on("plotly_click", ({ points: [{ x, y }] }) => {
    recirc.clicked = { x, y };
    trigger("select", { x, y });
  });
}

watch("value", draw);
document.addEventListener("recirc-pair", () => {
  // Only the outline moves. Drawing the tiles again would make a click slow on a busy computer.
  if (plot.layout?.meta?.marksPair) Plotly.relayout(plot, { shapes: pairOutline(plot.layout) });
});
new ResizeObserver(() => plot.offsetWidth !== plot.layout?.width && requestAnimationFrame(draw)).observe(plot);
new MutationObserver(draw).observe(document.body, { attributeFilter: ["class"] });
draw();
