import { hash, timingSafeEqual } from 'node:crypto'
import { CachemeterError } from '../errors.ts'
import type { Ledger } from '../ledger/index.ts'
import { checkTenant } from '../meter/request.ts'
import type { HasHeaders } from './client.ts'
import type { Authenticate, Caller } from './options.ts'

const BEARER = /^bearer +(\S+)$/i

/** Says who is calling, by the ledger's keys or by the embedding program's own check. */
export class Auth {
  readonly #ledger: Ledger
  readonly #own: Authenticate | undefined
  readonly #metricsToken = process.env.CACHEMETER_METRICS_TOKEN?.trim()

  constructor(ledger: Ledger, own: Authenticate | undefined) {
    this.#ledger = ledger
    this.#own = own
  }

  /** Claude Code can send both headers, one of them with a key that is meant for Anthropic, so each is tried. */
  async caller(request: HasHeaders): Promise<Caller> {
    const bearer = bearerOf(request)
    const apiKey = request.header('x-api-key') || undefined
    const first = bearer ?? apiKey
    let caller = await this.#find(first, request)
    if (!caller && apiKey !== undefined && apiKey !== first) caller = await this.#find(apiKey, request)
    if (caller) return caller
    const problem = first
      ? 'the API key is unknown or revoked'
      : 'send an API key as "Authorization: Bearer" or x-api-key'
    throw new CachemeterError('unauthorized', problem)
  }

  /** A scraper can have a token of its own, which opens nothing else. */
  async checkOperator(request: HasHeaders): Promise<void> {
    const digest = (text: string): Buffer => hash('sha256', text, 'buffer')
    if (this.#metricsToken && timingSafeEqual(digest(this.#metricsToken), digest(bearerOf(request) ?? ''))) return
    if ((await this.caller(request)).admin !== true)
      throw new CachemeterError('forbidden', 'this route needs an admin key')
  }

  async #find(secret: string | undefined, request: HasHeaders): Promise<Caller | undefined> {
    if (this.#own) return checked(await this.#own(secret, request.headers))
    const key = secret === undefined ? undefined : await this.#ledger.authenticate(secret)
    return key && { tenant: key.tenant, keyId: key.id, admin: key.admin }
  }
}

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
