import { hash, timingSafeEqual } from 'node:crypto'
import { LRUCache } from 'lru-cache'
import { CachemeterError, messageOf } from '../errors.ts'
import { parseLimits } from '../ledger/keys/limits.ts'
import type { SqlLedger } from '../ledger/ledger.ts'
import type { Limits, Tenant } from '../ledger/types.ts'
import { checkTenant } from '../meter/request.ts'
import type { HasHeaders } from './http/client.ts'
import type { Authenticate, Caller } from './options.ts'

const BEARER = /^bearer +(\S+)$/i

/** A caller, with all that limits it. */
export interface Identity extends Caller {
  readonly owner: boolean | undefined
  readonly tenantLimits: Limits | null
  /** The earlier of its key's and its tenant's. */
  readonly expiresAt: number | null
  readonly keyExpiresAt: number | null
  /** Its tenant's share of engines that are full. */
  readonly weight: number
  /** Its tenant, where that has a discount or prices of its own, and where it has credit. */
  readonly customer: Tenant | undefined
  readonly prepaid: Tenant | undefined
}

/** Says who is calling, by the ledger's keys or by the embedding program's own check. */
export class Auth {
  readonly #ledger: SqlLedger
  readonly #own: Authenticate | undefined
  /** By their JSON, so that equal limits are checked once and stay one object. */
  readonly #ownLimits = new LRUCache<string, Limits>({ max: 10_000 })
  readonly #metricsToken = process.env.CACHEMETER_METRICS_TOKEN?.trim()

  constructor(ledger: SqlLedger, own: Authenticate | undefined) {
    this.#ledger = ledger
    this.#own = own
  }

  /** Claude Code can send both headers, one of them with a key that is meant for Anthropic, so each is tried. */
  async caller(request: HasHeaders): Promise<Identity> {
    const bearer = bearerOf(request)
    const apiKey = request.header('x-api-key') || undefined
    const first = bearer ?? apiKey
    let caller = await this.#find(first, request)
    if (!caller && apiKey !== undefined && apiKey !== first) caller = await this.#find(apiKey, request)
    if (caller) return this.#identify(caller)
    const problem = first
      ? 'the API key is unknown or revoked, or has expired'
      : 'send an API key as "Authorization: Bearer" or x-api-key'
    throw new CachemeterError('unauthorized', problem)
  }

  /** A scraper can have a token of its own, which opens nothing else. */
  async checkOperator(request: HasHeaders): Promise<void> {
    const digest = (text: string): Buffer => hash('sha256', text, 'buffer')
    if (this.#metricsToken && timingSafeEqual(digest(this.#metricsToken), digest(bearerOf(request) ?? ''))) return
    await this.admin(request)
  }

  async admin(request: HasHeaders): Promise<Identity> {
    const caller = await this.caller(request)
    if (caller.admin !== true) throw new CachemeterError('forbidden', 'this route needs an admin key')
    return caller
  }

  #identify({ tenant, keyId, admin, owner, limits, expiresAt = null }: Found): Identity {
    const known = this.#ledger.knownTenant(tenant)
    const until = known?.expiresAt ?? null
    if (until !== null && until <= Date.now())
      throw new CachemeterError('unauthorized', "this key's tenant has expired")
    const earlier = until === null || (expiresAt !== null && expiresAt < until) ? expiresAt : until
    return {
      tenant,
      keyId,
      admin,
      owner,
      limits,
      tenantLimits: known?.limits ?? null,
      expiresAt: earlier,
      keyExpiresAt: expiresAt,
      weight: known?.weight ?? 1,
      customer: known?.discount || known?.prices ? known : undefined,
      prepaid: known?.prepaidSince ? known : undefined,
    }
  }

  async #find(secret: string | undefined, request: HasHeaders): Promise<Found | undefined> {
    if (this.#own) {
      const caller = checked(await this.#own(secret, request.headers))
      return (
        caller && { tenant: caller.tenant, keyId: caller.keyId, admin: caller.admin, limits: this.#limitsOf(caller) }
      )
    }
    const key = secret === undefined ? undefined : await this.#ledger.authenticate(secret)
    return (
      key && {
        tenant: key.tenant,
        keyId: key.id,
        admin: key.admin,
        owner: key.owner,
        limits: key.limits,
        expiresAt: key.expiresAt,
      }
    )
  }

  #limitsOf({ limits, keyId }: Caller): Limits | undefined {
    if (limits == null) return undefined
    try {
      if (!keyId) throw new TypeError('limits need a keyId')
      const json = JSON.stringify(limits)
      if (!this.#ownLimits.has(json)) this.#ownLimits.set(json, parseLimits(limits) ?? {})
      return this.#ownLimits.get(json)
    } catch (cause) {
      throw new CachemeterError('invalid_config', `authenticate gave wrong limits: ${messageOf(cause)}`, { cause })
    }
  }
}

type Found = Caller & { readonly owner?: boolean; readonly expiresAt?: number | null }

function bearerOf(request: HasHeaders): string | undefined {
  return BEARER.exec(request.header('authorization') ?? '')?.[1]
}

/** A slip such as `return true` must not let everyone in as one tenant. */
function checked(caller: Caller | null | undefined): Caller | undefined {
  if (!caller) return undefined
  try {
    checkTenant(caller.tenant)
    if (caller.keyId === undefined || typeof caller.keyId === 'string') return caller
    throw new TypeError('keyId must be a string')
  } catch (cause) {
    throw new CachemeterError('invalid_config', 'authenticate must give { tenant, keyId? } as strings, or nothing', {
      cause,
    })
  }
}
