import type { Context } from 'hono'
import { CachemeterError } from '../../errors.ts'
import { invalidField } from '../../ledger/keys/limits.ts'
import { adminLink, auditPage, keyPage, type Refusal, tenantPage, tenantsPage } from './admin-pages.ts'
import { keysPage } from './keys.ts'
import type { Page } from './layout.ts'
import { changesFrom, type Typed } from './limit-fields.ts'
import { SealedCookie } from './session.ts'
import type { Visit } from './visit.ts'

const NEW_KEY_SECONDS = 60
const NONCE = /^[\w-]{32,}$/

/** The Keys tab: keys, tenants, their limits and the audit log. */
export class Administration {
  /** Carries a new key across a redirect, so that reloading the page neither shows it again nor makes another. */
  readonly #newKey: SealedCookie

  constructor(secret: string) {
    this.#newKey = new SealedCookie('cachemeter_new_key', secret, NEW_KEY_SECONDS)
  }

  async show(c: Context, visit: Visit): Promise<Page> {
    requireAdmin(visit)
    const { edit, account, section } = visit.query
    if (edit) return keyPage(visit, edit)
    if (account) return tenantPage(visit, account)
    if (section === 'tenants') return tenantsPage(visit)
    if (section === 'audit') return auditPage(visit)
    const secret = this.#newKey.read(c)
    const page = await keysPage(visit, { secret })
    if (secret) this.signOut(c)
    return page
  }

  /** Gives a redirect, or the form again if what was typed in it is refused. */
  async act(c: Context, visit: Visit, form: URLSearchParams): Promise<Response | Page> {
    requireAdmin(visit)
    const typed: Typed = Object.fromEntries([...form].map(([name, value]) => [name, value.trim()]))
    const action = c.req.query('action')
    try {
      return c.redirect(await this.#change(c, visit, action, typed), 303)
    } catch (error) {
      if (!(error instanceof CachemeterError && error.status === 400)) throw error
      const refusal: Refusal = { ...typed, problem: error.message }
      if (action === 'create-key') return keysPage(visit, { refusal })
      return typed.id ? keyPage(visit, typed.id, refusal) : tenantPage(visit, typed.tenant ?? '', refusal)
    }
  }

  signOut(c: Context): void {
    this.#newKey.clear(c)
  }

  /** Gives the page to go on to. */
  async #change(c: Context, { ledger, viewer }: Visit, action: string | undefined, typed: Typed): Promise<string> {
    const { id = '', tenant = '', name, role, nonce = '' } = typed
    const by = { actor: viewer.keyId ?? viewer.tenant }
    switch (action) {
      case 'create-key': {
        const request = { tenant, name, admin: role === 'admin', ...changesFrom(typed) }
        // A double click sends the same form twice.
        const idempotencyKey = NONCE.test(nonce) ? JSON.stringify([by, typed]) : undefined
        this.#newKey.write(c, (await ledger.createKey(request, { ...by, idempotencyKey })).secret)
        return adminLink()
      }
      case 'update-key':
        await ledger.updateKey(id, { name, ...changesFrom(typed) }, by)
        return adminLink()
      case 'revoke-key':
        await ledger.revokeKey(id, by)
        return adminLink()
      case 'update-tenant':
        await ledger.updateTenant(tenant, changesFrom(typed), by)
        return adminLink({ section: 'tenants' })
      case 'erase-tenant':
        if (typed.confirm !== tenant) throw invalidField('The name', 'that you typed is not this tenant’s')
        await ledger.eraseTenant(tenant, by)
        return adminLink({ section: 'tenants' })
      default:
        throw new CachemeterError('not_found', 'there is no such action')
    }
  }
}

function requireAdmin({ viewer }: Visit): void {
  if (!viewer.admin) throw new CachemeterError('forbidden', 'only an admin key can manage keys')
}
