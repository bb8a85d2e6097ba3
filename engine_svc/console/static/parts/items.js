// What a message holds beside its text: hosted calls, citations, images and files.

import { h } from "../lib/dom.js";
import { icon } from "./icons.js";
import { exactText, valueView } from "./values.js";

const IMAGE_DATA = /^data:image\/(png|jpeg|webp|gif);base64,/;
// The first bytes of each image format, in base64.
const IMAGE_STARTS = { png: /^iVBORw0KGg/, jpeg: /^\/9j\//, gif: /^R0lGOD/, webp: /^UklGR.{6}XRUJQ/ };
const WEB_ADDRESS = /^https?:\/\//i;

export const itemsView = (items = []) => items.length > 0 && h("div.items", items.map(itemView));

/**
 * Draws one item. Nothing is fetched from an address that a model or a user gave, because that could leak
 * data.
 */
export function itemView({ kind, item }) {
  if (kind === "hosted_call") return hostedCall(item);
  const generated = item.result && `data:image/${item.output_format ?? "png"};base64,${item.result}`;
  const data = [generated, item.image_url, item.file_data].find((each) => each && !WEB_ADDRESS.test(each));
  const address = [item.url, item.image_url, item.file_url].find((each) => WEB_ADDRESS.test(each ?? ""));
  const name = item.filename ?? item.title ?? address ?? item.file_id ?? kind;
  if (IMAGE_DATA.test(data ?? "")) return h("img.picture", { src: data, alt: item.revised_prompt ?? name });
  const label = [icon(kind === "citation" ? "link" : "file"), h("span", exactText(name))];
  if (data) return h("button.chip", { type: "button", onclick: () => download(name, data) }, label);
  if (!address) return h("span.chip", label);
  return h("a.chip", { href: address, title: address, target: "_blank", rel: "noopener noreferrer" }, label);
}

function hostedCall({ type, ...fields }) {
  const summary = h("summary", h("span", icon("model")), h("code", exactText(fields.name ?? type)), h("span.gist", "run by the provider"), icon("chevron"));
  return h("div.call", h("details", summary, h("div.stack", valueView(fields))));
}

/** Saves a data URL as a file of plain bytes, so that the browser never opens it as a page of this site. */
function download(name, data) {
  const bytes = Uint8Array.from(atob(data.slice(data.indexOf(",") + 1)), (each) => each.charCodeAt(0));
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/**
 * Converts a file that the user picked to a part of a message. The engine detects a document's type itself.
 */
export async function partOf(file) {
  const reader = new FileReader();
  await new Promise((resolve, reject) => {
    Object.assign(reader, { onload: resolve, onerror: () => reject(reader.error) });
    reader.readAsDataURL(file);
  });
  const data = reader.result.split(",")[1] ?? "";
  // The browser goes by the file's name, which is often wrong about an image's format.
  const [format] = Object.entries(IMAGE_STARTS).find(([, start]) => start.test(data)) ?? [];
  if (format) return { type: "input_image", image_url: `data:image/${format};base64,${data}` };
  if (file.type.startsWith("image/") && !file.type.includes("svg")) return { type: "input_image", image_url: reader.result };
  return { type: "input_file", filename: file.name, file_data: data };
}
