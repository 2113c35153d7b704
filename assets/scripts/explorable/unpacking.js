// The file holds its drawings as compressed text. Each is unpacked when it is first needed.
import { byId } from "../dom.js";

const unpacked = new Map();

/** Resolves to the JSON that recirc_core/present/single_file.py has packed under this id. */
export function unpack(id) {
  if (!unpacked.has(id)) unpacked.set(id, decompress(byId(id).textContent));
  return unpacked.get(id);
}

function decompress(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}
