import type { Context } from 'hono'
import { CachemeterError } from '../../errors.ts'
import { typedTerms } from '../../ledger/accounts/terms.ts'
import { typedNumber } from '../../ledger/keys/limits.ts'
import { OwnKeys } from '../../ledger/keys/owners.ts'
import { adminLink, auditPage, keyPage, type Refusal } from './admin-pages.ts'
import { callPage } from './call.ts'
import { keysPage } from './keys.ts'
import type { Page } from './layout.ts'
import { changesFrom, inFormWords, type Typed } from './limit-fields.ts'
import { SealedCookie } from './session.ts'
import { tenantPage, tenantsPage } from './tenant-pages.ts'
import { link, type Visit } from './visit.ts'

const NEW_KEY_SECONDS = 60
const NONCE = /^[\w-]{32,}$/

/** The Keys tab: keys, tenants, their accounts and the audit log. An owner key sees its own tenant's keys there. */
export class Administration {
  /** Carries a new key across a redirect, so that reloading the page neither shows it again nor makes another. */
  readonly #newKey: SealedCookie

  constructor(secret: string) {
    this.#newKey = new SealedCookie('cachemeter_new_key', secret, NEW_KEY_SECONDS)
  }

  async show(c: Context, visit: Visit): Promise<Page> {
    const { edit, account, section } = visit.query
    if (edit || account || section) requireAdmin(visit)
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
    const typed: Typed = Object.fromEntries([...form].map(([name, value]) => [name, value.trim()]))
    const action = c.req.query('action')
    try {
      return c.redirect(await this.#change(c, visit, action, typed), 303)
    } catch (error) {
      if (!(error instanceof CachemeterError && error.status === 400)) throw error
      const refusal: Refusal = { ...typed, action, problem: inFormWords(error) }
      if (action === 'create-key') return keysPage(visit, { refusal })
      if (action === 'refund') return callPage({ ...visit, query: { id: typed.id } }, refusal.problem)
      requireAdmin(visit)
      return typed.id ? keyPage(visit, typed.id, refusal) : tenantPage(visit, typed.tenant ?? '', refusal)
    }
  }

  signOut(c: Context): void {
    this.#newKey.clear(c)
  }

  /** Gives the page to go on to. */
  async #change(c: Context, visit: Visit, action: string | undefined, typed: Typed): Promise<string> {
    const { ledger, viewer } = visit
    const { id = '', tenant = '', name, role, nonce = '', note } = typed
    const by = { actor: viewer.keyId ?? viewer.tenant }
    const own = viewer.admin ? undefined : new OwnKeys(ledger, viewer)
    if (action === 'create-key') {
      const request = { name, ...changesFrom(typed) }
      // A double click sends the same form twice.
      const options = { ...by, idempotencyKey: NONCE.test(nonce) ? JSON.stringify([by, typed]) : undefined }
      const made =
        own?.create(request, options) ??
        ledger.createKey({ ...request, tenant, admin: role === 'admin', owner: role === 'owner' }, options)
      this.#newKey.write(c, (await made).secret)
      return adminLink()
    }
    if (action === 'revoke-key') {
      await (own?.revoke(id) ?? ledger.revokeKey(id, by))
      return adminLink()
    }
    requireAdmin(visit)
    if (tenant && !typed.create && !(await ledger.hasTenant(tenant))) {
      throw new CachemeterError('invalid_request', 'there is no such tenant')
    }
    switch (action) {
      case 'update-key':
        await ledger.updateKey(id, { name, ...changesFrom(typed) }, by)
        return adminLink()
      case 'update-tenant':
        await ledger.updateTenant(tenant, { ...changesFrom(typed), ...typedTerms(typed) }, by)
        return adminLink({ section: 'tenants' })
      case 'add-credit': {
        const reference = typed.reference || (NONCE.test(nonce) ? `form-${nonce}` : undefined)
        await ledger.addCredit(tenant, { amount: typedNumber(typed.amount ?? ''), reference, note }, by)
        return adminLink({ account: tenant })
      }
      case 'refund':
        await ledger.refund(id, { ...by, note })
        return link({ view: 'call' }, { id })
      case 'erase-tenant':
        if (typed.confirm !== tenant)
          throw new CachemeterError('invalid_request', 'the name that you typed is not this tenant’s')
        await ledger.eraseTenant(tenant, by)
        return adminLink({ section: 'tenants' })
      default:
        throw new CachemeterError('not_found', 'there is no such action')
    }
  }
}

function requireAdmin({ viewer }: Visit): void {
  if (!viewer.admin) throw new CachemeterError('forbidden', 'only an admin key can do that')
}
