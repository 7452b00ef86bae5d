import { createHmac } from 'node:crypto'
import { LRUCache } from 'lru-cache'
import { KEY_BYTES, type Scope } from '../store.ts'

/**
 * Hash tags whose cluster slots lie one in each 32nd of the range. An entry's own key picks its lane, so that neither a
 * tenant nor a common prefix stays on one shard, and a prompt of any length needs at most one command for each lane.
 */
export const LANES: readonly string[] =
  '6u 4U Rd PD tf vF eG gg RG 06 6V 4v ed gD kQ iq Py G8 AX Cx gZ ez 2s 0S pC rc PZ Rz vX tx gy p8'.split(' ')

export const SECRET_NAME = 'cm:{fleet}secret'
export const CLEARS_NAME = 'cm:{fleet}clears'

const LANE_START = 'cm:{'.length
/** 48 bits of a keyed hash. Entries differ by their keys; two names that collide here are merely cleared together. */
const DIGEST_LENGTH = 8
/** After its lane and its kind, a name holds its owner's digest: an entry's model, or the tenant of stored history. */
export const OWNER_START: number = 'cm:{..}i'.length
export const OWNER_END: number = OWNER_START + DIGEST_LENGTH
const ANY_DIGEST = '?'.repeat(DIGEST_LENGTH)
const MAX_REMEMBERED_DIGESTS = 1024

export const laneFor = (byte: number): string => LANES[byte % LANES.length] as string
export const laneOf = (name: string): string => name.slice(LANE_START, LANE_START + 2)
export const modelOf = (entryName: string): string => entryName.slice(OWNER_START, OWNER_END)

/** Turns the names of models and tenants into digests, so that Redis learns none. */
export class Digests {
  readonly #secret: string
  readonly #known = new LRUCache<string, string>({
    max: MAX_REMEMBERED_DIGESTS,
    memoMethod: (name) => this.#hash(name),
  })

  constructor(secret: string) {
    this.#secret = secret
  }

  /** Equal between nodes that share the secret. */
  get fingerprint(): string {
    return createHmac('sha256', this.#secret).update('fingerprint').digest('base64url')
  }

  of(name: string): string {
    return this.#known.memo(name)
  }

  ofScope({ model, tenant }: Scope): Scope {
    return { model: this.of(model), tenant: this.of(tenant) }
  }

  #hash(name: string): string {
    return createHmac('sha256', this.#secret).update(`name ${name}`).digest('base64url').slice(0, DIGEST_LENGTH)
  }
}

/** `scope` holds digests. The `i` names the layout: a change to names or values takes another letter. */
export function entryNames({ model, tenant }: Scope, keys: Uint8Array): string[] {
  const bytes = Buffer.from(keys.buffer, keys.byteOffset, keys.byteLength)
  const names: string[] = []
  for (let start = 0; start < bytes.length; start += KEY_BYTES) {
    const key = bytes.toString('base64url', start, start + KEY_BYTES)
    names.push(`cm:{${laneFor(bytes[start] as number)}}i${model}${tenant}${key}`)
  }
  return names
}

export function entryPattern({ model = ANY_DIGEST, tenant = ANY_DIGEST }: Partial<Scope>): string {
  return `cm:{??}i${model}${tenant}*`
}
