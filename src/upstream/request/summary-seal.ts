import { createCipheriv, createDecipheriv, randomBytes } from 'node:crypto'
import type { SummarySeal } from '../../prompt/conversation.ts'

const CIPHER = 'aes-256-gcm'
const VERSION = 'cm1.'
const NONCE_BYTES = 12
const TAG_BYTES = 16

/** Encrypts a tenant's summaries, so that the gateway stores none and takes back only its own. `key` has 32 bytes. */
export function summarySeal(key: Buffer): SummarySeal {
  return {
    close(summary) {
      const nonce = randomBytes(NONCE_BYTES)
      const cipher = createCipheriv(CIPHER, key, nonce)
      const sealed = Buffer.concat([nonce, cipher.update(summary, 'utf8'), cipher.final(), cipher.getAuthTag()])
      return VERSION + sealed.toString('base64url')
    },
    open(sealed) {
      if (!sealed.startsWith(VERSION)) return undefined
      const bytes = Buffer.from(sealed.slice(VERSION.length), 'base64url')
      if (bytes.length < NONCE_BYTES + TAG_BYTES || VERSION + bytes.toString('base64url') !== sealed) return undefined
      const decipher = createDecipheriv(CIPHER, key, bytes.subarray(0, NONCE_BYTES)).setAuthTag(
        bytes.subarray(-TAG_BYTES),
      )
      try {
        return Buffer.concat([decipher.update(bytes.subarray(NONCE_BYTES, -TAG_BYTES)), decipher.final()]).toString()
      } catch {
        return undefined
      }
    },
  }
}
