import { basename, dirname, isAbsolute, join, resolve } from 'node:path'
import { native } from '../native/index.ts'
import { declaredTokens, expandHome, FILES, kindOf, readBytes, readObject, readText } from './files.ts'
import { findEncoding, loadRanks } from './ranks.ts'
import { readTemplates, readTemplateVariables } from './templates.ts'
import type { TokenizerParts, TokenizerSource } from './types.ts'

const HUB_ID = /^(?<id>(?:\w[\w.-]*\/)?\w[\w.-]*)(?:@(?<revision>\w[\w.-]*(?:\/\w[\w.-]*)*))?$/
const FILE_NAME = /\.(json|model|tiktoken|txt|gguf)$/i

export async function loadSource(source: TokenizerSource): Promise<TokenizerParts> {
  if (typeof source !== 'string') {
    const ranks = await readBytes(expandHome(source.ranks))
    return { native: await loadRanks(ranks, source), templates: {}, templateVariables: {} }
  }
  if (source.trim() === '') throw new Error('the name is empty')
  const path = resolve(expandHome(source))
  const kind = await kindOf(path)
  if (kind === undefined) return loadFolder(await fromHub(source, path))
  if (kind === 'folder' || basename(path) === FILES.config) return loadFolder(kind === 'folder' ? path : dirname(path))
  // Only a file with a standard name is taken to belong with the files around it.
  const inModel = basename(path) === FILES.tokenizer || basename(path) === FILES.ranks
  return loadFile(path, inModel ? dirname(path) : undefined)
}

async function fromHub(source: string, path: string): Promise<string> {
  const missing = `there is no file or folder at ${path}`
  const { id, revision } = HUB_ID.exec(source)?.groups ?? {}
  if (id === undefined || isAbsolute(source) || FILE_NAME.test(source)) throw new Error(missing)
  // A slip in `models/qwen` must not load the tokenizer of whoever owns that name on the hub.
  if (revision === undefined && id.includes('/') && (await kindOf(dirname(path)))) {
    throw new Error(`${missing}; for the Hugging Face model of that name, write ${id}@main`)
  }
  const { fetchSnapshot } = await import('./hub.ts')
  return fetchSnapshot(id, revision ?? 'main').catch((cause: Error) => {
    throw new Error(`${missing}, and ${cause.message}`, { cause })
  })
}

async function loadFolder(folder: string): Promise<TokenizerParts> {
  for (const name of [FILES.tokenizer, FILES.ranks]) {
    if (await kindOf(join(folder, name))) return loadFile(join(folder, name), folder)
  }
  throw new Error(`${folder} holds neither ${FILES.tokenizer} nor ${FILES.ranks}`)
}

async function loadFile(path: string, folder: string | undefined): Promise<TokenizerParts> {
  const bytes = await readBytes(path)
  const config = folder ? await readObject(join(folder, FILES.config)) : {}
  const isJson = /\.json$/i.test(path) || /^\s*\{/.test(bytes.toString('utf8', 0, 256))
  const tokenizer = isJson
    ? await native.Tokenizer.fromJson(bytes, JSON.stringify(declaredTokens(config)))
    : await loadRanks(bytes, await findEncoding(bytes, folder, config))
  if (!folder) return { native: tokenizer, templates: {}, templateVariables: {} }

  const templates = await readTemplates(folder, config)
  // Kimi's own code sorts the keys of tool schemas before it renders them.
  if (templates.default && (await readText(join(folder, FILES.code)))?.includes('deep_sort_dict(tools)')) {
    templates.default = `{% set tools = tools | sort_keys +%}${templates.default}`
  }
  return { native: tokenizer, templates, templateVariables: await readTemplateVariables(folder, config) }
}
