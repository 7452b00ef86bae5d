import { readFile, stat } from 'node:fs/promises'
import { homedir } from 'node:os'
import { basename } from 'node:path'
import { messageOf } from '../errors.ts'

export type JsonObject = Record<string, unknown>

/** The files of a model that describe its tokenizer. Nothing else is read or downloaded. */
export const FILES = {
  tokenizer: 'tokenizer.json',
  ranks: 'tiktoken.model',
  config: 'tokenizer_config.json',
  specialTokens: 'special_tokens_map.json',
  code: 'tokenization_kimi.py',
  template: 'chat_template.jinja',
  processorTemplate: 'chat_template.json',
  toolTemplate: 'additional_chat_templates/tool_use.jinja',
} as const

export function expandHome(path: string): string {
  return path.replace(/^~(?=$|[\\/])/, homedir)
}

export async function kindOf(path: string): Promise<'file' | 'folder' | undefined> {
  const stats = await stat(path).catch(ignoreMissing)
  return stats && (stats.isDirectory() ? 'folder' : 'file')
}

export async function readBytes(path: string): Promise<Buffer> {
  const bytes = await readFile(path)
  if (bytes.toString('latin1', 0, 24) === 'version https://git-lfs.') {
    throw new Error(`${basename(path)} is a Git LFS pointer, not the file itself; run "git lfs pull"`)
  }
  return bytes
}

/** The text of a file, or `undefined` where there is none. */
export async function readText(path: string): Promise<string | undefined> {
  const bytes = await readBytes(path).catch(ignoreMissing)
  try {
    return bytes && new TextDecoder('utf-8', { fatal: true }).decode(bytes)
  } catch (cause) {
    throw new Error(`${basename(path)} is not UTF-8 text`, { cause })
  }
}

/** The object in a JSON file, or an empty one where there is no file. */
export async function readObject(path: string): Promise<JsonObject> {
  const text = await readText(path)
  try {
    const value: unknown = JSON.parse(text ?? '{}')
    if (isObject(value)) return value
  } catch (cause) {
    throw new Error(`${basename(path)} is not valid JSON: ${messageOf(cause)}`, { cause })
  }
  throw new Error(`${basename(path)} does not hold a JSON object`)
}

/** The `added_tokens_decoder` of a `tokenizer_config.json`, in id order. */
export function declaredTokens(config: JsonObject): (JsonObject & { id: number; content: string })[] {
  return Object.entries(isObject(config.added_tokens_decoder) ? config.added_tokens_decoder : {}).map(([id, token]) => {
    if (isObject(token) && typeof token.content === 'string')
      return { ...token, id: Number(id), content: token.content }
    throw new Error(`the added token ${id} in ${FILES.config} has no "content"`)
  })
}

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value)
}

function ignoreMissing(error: NodeJS.ErrnoException): undefined {
  if (error.code !== 'ENOENT' && error.code !== 'ENOTDIR') throw error
}
