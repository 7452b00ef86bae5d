const SCALE = Number(process.env.TEST_SCALE || 0.2)
if (!(SCALE > 0)) throw new Error(`TEST_SCALE must be a positive number, such as 1, and is ${process.env.TEST_SCALE}`)

/** How many seeded cases to run, of the `full` number that CI runs with TEST_SCALE=1. */
export const cases = (full: number): number => Math.ceil(full * SCALE)
