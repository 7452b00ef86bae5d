import test from 'ava'
import fc from 'fast-check'
import { cases } from '../support/cases.ts'
import { PROPERTIES } from './support/properties.ts'

for (const [name, property] of Object.entries(PROPERTIES)) {
  test(name, (t) => t.notThrowsAsync(fc.assert(property, { seed: 1, numRuns: cases(120) })))
}
