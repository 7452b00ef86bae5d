// All that an owner key may do. The API and the dashboard both go through here.
import Big from 'big.js'
import { CachemeterError } from '../../errors.ts'
import { matchesPattern } from '../../meter/model-patterns.ts'
import type { ApiKey, CreateKeyOptions, KeyChanges, Ledger, Limits, NewKey } from '../types.ts'
import { invalidField, parseExpiry, parseLimits } from './limits.ts'

export interface KeyHolder {
  readonly tenant: string
  readonly keyId?: string | null | undefined
  readonly admin?: boolean | undefined
  readonly owner?: boolean | undefined
  readonly limits?: Limits | null | undefined
  /** The key's own, whatever its tenant's is. */
  readonly keyExpiresAt?: number | null | undefined
}

/** Every gateway holds every live key in memory. */
const MAX_LIVE_KEYS = 1000

export class OwnKeys {
  readonly #ledger: Ledger
  readonly #holder: KeyHolder
  readonly #actor: string

  constructor(ledger: Ledger, holder: KeyHolder) {
    if (!holder.owner && !holder.admin) throw new CachemeterError('forbidden', 'only an owner key can manage keys')
    this.#ledger = ledger
    this.#holder = holder
    this.#actor = holder.keyId ?? holder.tenant
  }

  /** The operator's keys may belong to the same tenant, and are left out. */
  async list(): Promise<ApiKey[]> {
    return (await this.#ledger.listKeys({ tenant: this.#holder.tenant })).filter(({ admin }) => !admin)
  }

  /** Another tenant's key is as unknown as one that does not exist. */
  async get(id: string): Promise<ApiKey> {
    const key = (await this.list()).find((own) => own.id === id)
    if (key) return key
    throw new CachemeterError('not_found', 'this tenant has no key with that id')
  }

  async create(
    { name, limits, expiresAt }: Pick<KeyChanges, 'name' | 'limits' | 'expiresAt'>,
    { idempotencyKey }: CreateKeyOptions = {},
  ): Promise<NewKey> {
    const { tenant, limits: own, keyExpiresAt: latest = null } = this.#holder
    const expires = parseExpiry(expiresAt) ?? latest
    if (latest !== null && (expires as number) > latest) throw invalidField('expiresAt', "is later than your own key's")
    const request = { tenant, name, limits: within(own ?? {}, parseLimits(limits) ?? {}), expiresAt: expires }
    if ((await this.list()).filter(({ revoked }) => revoked === null).length >= MAX_LIVE_KEYS) {
      throw new CachemeterError('limit_exceeded', `this tenant has ${MAX_LIVE_KEYS} keys: revoke one first`)
    }
    return this.#ledger.createKey(request, { actor: this.#actor, idempotencyKey })
  }

  async revoke(id: string): Promise<ApiKey> {
    return this.#ledger.revokeKey((await this.get(id)).id, { actor: this.#actor })
  }
}

/** A new key has the limits of the key that made it, unless it is given tighter ones. */
function within(own: Limits, asked: Limits): Limits {
  const limits = { ...own, ...asked }
  const wider = (name: string): CachemeterError => invalidField(`limits.${name}`, 'allows more than your own key does')
  for (const name of ['spend', 'concurrency', 'requestsPerMinute', 'tokensPerMinute'] as const) {
    if (own[name] !== undefined && new Big(limits[name] as string | number).gt(own[name])) throw wider(name)
  }
  if (own.spend !== undefined && (limits.period ?? 'total') !== (own.period ?? 'total')) {
    throw invalidField('limits.period', `must be the same as your own key's: ${own.period ?? 'total'}`)
  }
  const isAllowed = (model: string): boolean => own.models?.some((pattern) => matchesPattern(pattern, model)) ?? true
  if (limits.models && !limits.models.every(isAllowed)) throw wider('models')
  return limits
}
