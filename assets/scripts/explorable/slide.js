// The view on show as a picture for a slide. It looks the same whatever the theme and the screen.

const SLIDE = { width: 1920, height: 1080, margin: 40 };
/** The view is laid out on a page of this size, and then cut off below its last line. */
const PAGE = { width: 1200, height: 3000 };

/** Resolves to a PNG of these elements, one below the other. */
export async function slideOf(elements) {
  const page = await pictureOfPage(elements);
  const height = usedHeight(page);
  const scale = Math.min(
    (SLIDE.width - 2 * SLIDE.margin) / PAGE.width,
    (SLIDE.height - 2 * SLIDE.margin) / height,
  );
  const left = (SLIDE.width - scale * PAGE.width) / 2;
  const top = (SLIDE.height - scale * height) / 2;

  const canvas = new OffscreenCanvas(SLIDE.width, SLIDE.height);
  const context = canvas.getContext("2d");
  context.fillStyle = "white";
  context.fillRect(0, 0, SLIDE.width, SLIDE.height);
  context.drawImage(page, left, top, scale * PAGE.width, scale * PAGE.height);
  return canvas.convertToBlob();
}

/** A browser draws HTML into a picture only from within an SVG. */
async function pictureOfPage(elements) {
  const body = document.createElement("body");
  body.className = "explorable slide";
  const parts = [document.querySelector("style"), ...elements];
  body.append(...parts.map((part) => part.cloneNode(true)));
  for (const slider of body.querySelectorAll("input")) slider.setAttribute("value", slider.value);

  // XML has no way to write most control characters, and a model may have written one.
  const html = new XMLSerializer().serializeToString(body).replace(/[^\P{Cc}\t\n]/gu, "\ufffd");
  const size = `width="${PAGE.width}" height="${PAGE.height}"`;
  const inner = `<foreignObject ${size}>${html}</foreignObject>`;
  const svg = `<svg xmlns="http://www.w3.org/2000/svg" ${size}>${inner}</svg>`;
  const picture = new Image();
  picture.src = `data:image/svg+xml,${encodeURIComponent(svg)}`;
  await picture.decode();
  return picture;
}

function usedHeight(page) {
  const context = new OffscreenCanvas(PAGE.width, PAGE.height).getContext("2d");
  context.drawImage(page, 0, 0);
  const pixels = new Uint32Array(context.getImageData(0, 0, PAGE.width, PAGE.height).data.buffer);
  return Math.ceil((pixels.findLastIndex(Boolean) + 1) / PAGE.width);
}
