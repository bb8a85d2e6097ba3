// A model's text, drawn as Markdown while it grows.

import { fill, h } from "../lib/dom.js";
import { parseIfStructured } from "../lib/json.js";
import { MAX_CHARACTERS, MAX_TOKENS, parseBlocks, TooComplexError } from "../lib/markdown.js";
import { copyButton } from "./copy.js";

// More text can still change the last block, or join it to the one before.
const OPEN_BLOCKS = 2;
// The pause between two drawings grows with what each has to draw, so the work in a second is bounded.
const SHORTEST_PAUSE_MS = 30;
const CHARACTERS_PER_MS = 100;
const TOKENS_PER_MS = 20;

export class RichText {
  text = "";
  // The blocks that are final and are not drawn again: their number, characters and tokens.
  #final;
  #openTokens = 0;
  #definesLinks = false;
  #isTooComplex = false;
  #timer;

  constructor(element, text = "") {
    this.element = element;
    element.classList.add("rich");
    this.replace(text);
  }

  replace(text) {
    this.text = text;
    this.#final = { count: 0, length: 0, size: 0 };
    this.#draw();
  }

  append(text) {
    this.text += text;
    const pause = (this.text.length - this.#final.length) / CHARACTERS_PER_MS + this.#openTokens / TOKENS_PER_MS;
    this.#timer ??= setTimeout(() => this.#draw(), SHORTEST_PAUSE_MS + pause);
  }

  /** Draws any pending text at once. */
  flush() {
    if (this.#timer) this.#draw();
  }

  #draw() {
    clearTimeout(this.#timer);
    this.#timer = null;
    if (this.#isTooComplex || this.text.length > MAX_CHARACTERS) return this.#drawAsOne(h("p", { dir: "auto" }, this.text));
    // A JSON answer is drawn as code, because Markdown would treat its punctuation as markup.
    if (typeof parseIfStructured(this.text) !== "string") return this.#drawAsOne(codeBlock(this.text, "json"));
    try {
      this.#drawOpenBlocks();
    } catch (error) {
      if (!(error instanceof TooComplexError)) throw error;
      this.#isTooComplex = true;
      this.#draw();
    }
  }

  #drawAsOne(element) {
    this.#final = { count: 0, length: 0, size: 0 };
    fill(this.element, element);
  }

  #drawOpenBlocks() {
    const final = this.#final;
    const rest = this.text.slice(final.length);
    const { blocks, definesLinks } = parseBlocks(rest, codeBlock, MAX_TOKENS - final.size);
    // A link's definition holds for the whole text, so from then on no block is final.
    this.#definesLinks ||= definesLinks;
    if (this.#definesLinks && final.length) return this.replace(this.text);

    for (let stale = this.element.childNodes.length - final.count; stale > 0; stale--) this.element.lastChild.remove();
    for (const { element } of blocks) this.element.append(element);
    const closed = this.#definesLinks ? [] : blocks.splice(0, blocks.length - OPEN_BLOCKS);
    this.#openTokens = sizeOf(blocks);
    final.count += closed.length;
    final.size += sizeOf(closed);
    if (closed.length) final.length += startOfLine(rest, blocks[0].line);
  }
}

const sizeOf = (blocks) => blocks.reduce((sum, { size }) => sum + size, 0);

function startOfLine(text, line) {
  const ends = /\r\n?|\n/g;
  for (let passed = 0; passed < line; passed++) ends.exec(text);
  return ends.lastIndex;
}

function codeBlock(code, language) {
  const header = h("header", { "data-language": language.slice(0, 30) }, copyButton("Copy the code", () => code));
  return h("div.code", { dir: "ltr" }, header, h("pre", { tabindex: 0 }, h("code", code)));
}
