/**
 * `{ ...base, ...more }` for objects of our own. A spread that adds a key gets a hidden class of its own each time in V8,
 * which takes five times as long, and slows all code that reads the result.
 */
export function extend<Base extends object, const More extends object>(base: Base, more: More): Base & More {
  return Object.assign({}, base, more)
}
