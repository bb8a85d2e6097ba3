// Parses JSON so that numbers retain the digits that they were written with.

export function parse(text) {
  return JSON.parse(text, (key, value, context) =>
    typeof value === "number" && context && String(value) !== context.source
      ? JSON.rawJSON(context.source)
      : value,
  );
}

export function isObject(value) {
  return value != null && Object.getPrototypeOf(value) === Object.prototype;
}

export const isNumber = (value) => typeof value === "number" || Boolean(JSON.isRawJSON?.(value));

/**
 * Parses text that is a JSON object or list, as a tool's result often is. Other text is returned unchanged.
 */
export function parseIfStructured(text) {
  try {
    return /^\s*[[{]/.test(text) ? parse(text) : text;
  } catch {
    return text;
  }
}
