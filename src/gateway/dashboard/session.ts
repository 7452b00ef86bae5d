import { createCipheriv, createDecipheriv, hkdfSync, randomBytes } from 'node:crypto'
import type { Context } from 'hono'
import { deleteCookie, getCookie, setCookie } from 'hono/cookie'

const CIPHER = 'aes-256-gcm'
const NONCE_BYTES = 12
const TAG_BYTES = 16

/**
 * A cookie that only a node on this ledger can read or forge. No node keeps a session, so any of them can serve the next
 * page; and browsers send cookies to every port of a host, so a key must not be in one as it is.
 */
export class SealedCookie {
  readonly #name: string
  readonly #key: Buffer
  readonly #seconds: number

  constructor(name: string, secret: string, seconds: number) {
    this.#name = name
    this.#key = Buffer.from(hkdfSync('sha256', secret, '', name, 32))
    this.#seconds = seconds
  }

  write(c: Context, value: string): void {
    const nonce = randomBytes(NONCE_BYTES)
    const cipher = createCipheriv(CIPHER, this.#key, nonce)
    const plain = JSON.stringify([Date.now() + this.#seconds * 1000, value])
    const sealed = Buffer.concat([nonce, cipher.update(plain), cipher.final(), cipher.getAuthTag()])
    const secure = c.req.url.startsWith('https:') || c.req.header('origin')?.startsWith('https:')
    setCookie(c, this.#name, sealed.toString('base64url'), {
      httpOnly: true,
      sameSite: 'Lax',
      secure,
      maxAge: this.#seconds,
    })
  }

  /** Undefined for a cookie that is missing, altered or expired. */
  read(c: Context): string | undefined {
    const sealed = Buffer.from(getCookie(c, this.#name) ?? '', 'base64url')
    try {
      const decipher = createDecipheriv(CIPHER, this.#key, sealed.subarray(0, NONCE_BYTES), {
        authTagLength: TAG_BYTES,
      })
      decipher.setAuthTag(sealed.subarray(-TAG_BYTES))
      const plain = Buffer.concat([decipher.update(sealed.subarray(NONCE_BYTES, -TAG_BYTES)), decipher.final()])
      const [expires, value] = JSON.parse(plain.toString()) as [number, string]
      return Date.now() < expires ? value : undefined
    } catch {
      return undefined
    }
  }

  clear(c: Context): void {
    deleteCookie(c, this.#name)
  }
}
