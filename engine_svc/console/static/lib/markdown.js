// Turns Markdown into elements. Only the parser's tokens are used, so HTML stays text and nothing is fetched.

import markdownIt from "../vendor/markdown-it/markdown-it.esm.min.mjs";
import { h } from "./dom.js";

export const MAX_CHARACTERS = 500_000;
export const MAX_TOKENS = 100_000;
const MAX_DEPTH = 40;
const SAFE_ADDRESS = /^(https?:\/\/|mailto:).{1,4000}$/i;

/** Thrown for text that would take too long to draw. */
export class TooComplexError extends Error {}

const parser = markdownIt({ linkify: true });
// The parser accepts every address. `link` checks each one, and shows only the text of a link that is unsafe.
parser.validateLink = () => true;
// A few characters can make a table of thousands of empty cells, so parsing has to stop early too.
parser.block.ruler.before("table", "limit", (state) => {
  if (state.tokens.length > MAX_TOKENS) throw new TooComplexError();
  return false;
});

/**
 * Returns the top-level `blocks` of `text`, each with its `element`, its first `line` and its `size` in
 * tokens, and whether the text `definesLinks`. `codeBlock` draws code. Throws `TooComplexError` after
 * `budget` tokens.
 */
export function parseBlocks(text, codeBlock, budget) {
  const found = {};
  const blocks = [];
  const open = [document.createDocumentFragment()];

  function add(token) {
    if (--budget < 0 || open.length > MAX_DEPTH) throw new TooComplexError();
    if (token.hidden) return;
    if (token.type === "inline") return token.children.forEach(add);
    if (token.nesting < 0) return open.pop();
    const node = token.nesting > 0 ? container(token) : leaf(token, codeBlock);
    // A wide table scrolls by itself, and the page does not.
    open.at(-1).append(token.tag === "table" ? h("div.scrolling", { tabindex: 0, dir: "auto" }, node) : node);
    if (token.nesting > 0) open.push(node);
  }

  for (const token of parser.parse(text, found)) {
    const [isFirst, before] = [open.length === 1, budget];
    add(token);
    if (isFirst) blocks.push({ element: open[0].lastChild, line: token.map[0], size: 0 });
    blocks.at(-1).size += before - budget;
  }
  return { blocks, definesLinks: Boolean(found.references) };
}

function container(token) {
  if (token.tag === "a") return link(token.attrGet("href"));
  // Headings move down two levels, because the page uses the first two itself.
  const level = token.type === "heading_open" && Number(token.tag[1]);
  return h(level ? `h${Math.min(level + 2, 6)}` : token.tag, {
    // A browser skips what has a `dir` of its own when it looks for a block's direction, so only the outermost has one.
    dir: token.block && token.level === 0 && token.tag !== "table" && "auto",
    start: token.attrGet("start"),
    "data-align": token.attrGet("style")?.split(":")[1],
  });
}

function leaf(token, codeBlock) {
  switch (token.type) {
    case "fence":
    case "code_block":
      return codeBlock(token.content.replace(/\n$/, ""), token.info.trim().split(/\s/, 1)[0]);
    case "code_inline":
      return h("code", { dir: "ltr" }, token.content);
    case "softbreak":
    case "hardbreak":
      return "\n";
    case "hr":
      return h("hr");
    case "image":
      return link(token.attrGet("src"), `Image: ${token.content || "no description"}`);
    default:
      return token.content;
  }
}

function link(address, text) {
  if (!SAFE_ADDRESS.test(address)) return h("span", text);
  return h("a", { href: address, title: address, target: "_blank", rel: "noopener noreferrer" }, text);
}
