// Reads JSON Schemas in the forms that pydantic and the SDK write.

import { isNumber, isObject } from "./json.js";

const TYPE_CHECKS = {
  string: (value) => typeof value === "string",
  integer: isNumber,
  number: isNumber,
  array: Array.isArray,
  object: isObject,
};

/**
 * Returns the schema with its references resolved, and with `nullable` in place of a union with null.
 * `followed` lists the references above it. A reference that leads back to itself gives a schema that accepts
 * anything.
 */
export function simplify(schema, root, followed = []) {
  if (!isObject(schema)) return { followed };
  const { $ref, allOf, anyOf = schema.oneOf, oneOf, ...own } = schema;
  if ($ref) {
    if (followed.includes($ref)) return { ...own, followed };
    return { ...simplify(resolveReference($ref, root), root, [...followed, $ref]), ...own };
  }
  const union = anyOf ?? (Array.isArray(own.type) ? own.type.map((type) => ({ type })) : allOf);
  if (!union) return { ...own, followed };
  const { type, ...shared } = own;
  const others = union.filter((each) => each?.type !== "null");
  if (others.length !== 1) return { ...shared, followed };
  const only = simplify(others[0], root, followed);
  return { ...only, ...shared, nullable: only.nullable || others.length < union.length };
}

function resolveReference(reference, root) {
  const keys = reference.split("/").slice(1);
  return keys.reduce((part, key) => part?.[key.replaceAll("~1", "/").replaceAll("~0", "~")], root);
}

/** Returns the values that a simplified schema allows, or null if it does not list them. */
export function choicesOf(schema) {
  return schema.enum ?? ("const" in schema ? [schema.const] : schema.type === "boolean" ? [true, false] : null);
}

/**
 * Returns the kind of control for a value: `choice`, a JSON type, or `json` if no other control could hold
 * it.
 */
export function controlFor(schema, value) {
  const choices = choicesOf(schema);
  if (choices) return value === undefined || choices.some((each) => sameJson(each, value)) ? "choice" : "json";
  const { type, properties, prefixItems } = schema;
  const isRegular = Object.hasOwn(TYPE_CHECKS, type) && !prefixItems && (type !== "object" || isObject(properties));
  return isRegular && (value === undefined || TYPE_CHECKS[type](value)) ? type : "json";
}

export const sameJson = (one, other) => JSON.stringify(one) === JSON.stringify(other);
