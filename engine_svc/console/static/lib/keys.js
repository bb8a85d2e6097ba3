// Idempotency keys, with which a change that is sent twice is made once.

/** Returns a random key. `crypto.randomUUID` is missing where the engine is served without TLS. */
export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
