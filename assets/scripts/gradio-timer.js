// Gradio's loading screen leaves its timer running for ever, on every frame. That takes a sixth of a core from the model.

const STEADY_FRAMES = 30;

/** It gives no handle. But requests for a frame are numbered in order, so on a still page its is the one between two of ours. */
export function stopLoadingTimer(previous = 0, steady = 0) {
  const ours = requestAnimationFrame(() => stopLoadingTimer(ours, steady));
  const others = ours - previous - 1;
  steady = others === 1 ? steady + 1 : 0;
  if (steady === STEADY_FRAMES) cancelAnimationFrame(ours - 1);
  if (others === 0) cancelAnimationFrame(ours);
}
