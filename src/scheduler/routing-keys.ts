import { createHmac } from 'node:crypto'
import type { Plan } from '../cache/plan.ts'
import type { Policy } from '../cache/policy.ts'
import { KEY_BYTES, type Scope } from '../cache/stores/store.ts'
import type { Prompt } from '../prompt/prompt.ts'

/**
 * The few prefixes of a prompt by which it is routed, shortest first. An engine reuses a prefix whatever the policy
 * bills, so they do not depend on markers or on a minimum.
 */
export interface RoutingKeys {
  readonly keys: Uint8Array
  /** Each one's length in tokens. */
  readonly positions: readonly number[]
}

export interface RoutingKey {
  readonly key: Uint8Array
  readonly position: number
}

export interface Measured {
  readonly prompt: Prompt
  readonly plan: Plan
  readonly policy: Policy
}

/** A follow-up finds the end of the turn before it among this many parts. */
const LAST_PARTS = 8
const MIN_TEXT_CUT = 1024

/**
 * 1, 2, 3 and so on up to `most`, in steps that grow by a quarter. Prompts that share a prefix choose the same rungs in
 * it, and a million blocks need under 60.
 */
export function ladder(most: number): number[] {
  const rungs: number[] = []
  for (let rung = 1; rung <= most; rung += Math.ceil(rung / 4)) rungs.push(rung)
  return rungs
}

export function findRoutingKeys(measured: Measured, scope: Scope, secret: string): RoutingKeys {
  const { plan, policy } = measured
  const inside =
    policy.stores === 'blocks'
      ? blockRoutingKeys(plan.blockKeys, policy.blockTokens)
      : cutsInLongestText(measured, scope, secret)
  return packRoutingKeys([...inside, ...partEnds(measured)])
}

export function packRoutingKeys(routingKeys: readonly RoutingKey[]): RoutingKeys {
  const sorted = routingKeys.toSorted((a, b) => a.position - b.position)
  return { keys: Buffer.concat(sorted.map(({ key }) => key)), positions: sorted.map(({ position }) => position) }
}

const nthKey = (keys: Uint8Array, index: number): Uint8Array =>
  keys.subarray(index * KEY_BYTES, (index + 1) * KEY_BYTES)

export function blockRoutingKeys(blockKeys: Uint8Array, blockTokens: number): RoutingKey[] {
  return ladder(blockKeys.length / KEY_BYTES).map((blocks) => ({
    key: nthKey(blockKeys, blocks - 1),
    position: blocks * blockTokens,
  }))
}

/** Each section has its own ladder, so that a hundred tools do not blur the first messages, where conversations part. */
function partEnds({ prompt, plan }: Measured): RoutingKey[] {
  const ends = new Set<number>()
  for (const [start, end] of Object.values(prompt.sections)) {
    for (const rung of ladder(end - start)) ends.add(start + rung - 1)
    ends.add(end - 1)
  }
  for (let back = 1; back <= LAST_PARTS; back++) ends.add(plan.parts - back)
  const parts = [...ends].filter((part) => part >= 0 && plan.length(part) > 0)
  const keys = plan.prefixKeys(parts)
  return parts.map((part, index) => ({ key: nthKey(keys, index), position: plan.end(part) }))
}

/** Without blocks, a document and a question in one part would have no prefix in common with the next question. */
function cutsInLongestText({ prompt, plan }: Measured, scope: Scope, secret: string): RoutingKey[] {
  let longest = { part: 0, text: '' }
  prompt.parts.forEach((candidate, part) => {
    if (candidate.kind === 'text' && candidate.text.length > longest.text.length)
      longest = { part, text: candidate.text }
  })
  const { part, text } = longest
  let key = part === 0 ? Buffer.from(JSON.stringify([scope.model, scope.tenant])) : plan.prefixKeys([part - 1])
  let hashed = 0
  return ladder(text.length / MIN_TEXT_CUT).map((rung) => {
    const end = rung * MIN_TEXT_CUT
    key = createHmac('sha256', secret).update(key).update(text.slice(hashed, end)).digest().subarray(0, KEY_BYTES)
    hashed = end
    return { key, position: plan.end(part - 1) + Math.floor((plan.length(part) * end) / text.length) }
  })
}
