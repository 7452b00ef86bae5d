import { existsSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import * as v from 'valibot'
import { CachemeterError, messageOf } from '../errors.ts'
import type { TlsFiles } from '../gateway/http/server.ts'
import {
  type GatewaySettings,
  gatewayEntries,
  LOG_LEVELS,
  type LogLevel,
  type ServedModelOptions,
  withoutUpstreams,
} from '../gateway/settings.ts'
import type { MeterOptions } from '../meter/options.ts'
import { checkSettings, nonEmptyText, wholeNumber } from '../meter/schema.ts'
import { expandHome, kindOf, readObject } from '../tokenizer/files.ts'

/** The file that `--config` names. */
export interface Config extends GatewaySettings {
  host?: string | undefined
  port?: number | undefined
  workers?: number | 'auto' | undefined
  tls?: TlsFiles | undefined
  drainSeconds?: number | undefined
  logLevel?: LogLevel | undefined
}

export const DEFAULT_HOST = '127.0.0.1'
export const DEFAULT_PORT = 8787
const WORKERS = 'must be a whole number from 1 to 1024, or "auto"'
export const workersSchema: v.GenericSchema = v.union(
  [v.pipe(v.number(WORKERS), v.integer(WORKERS), v.minValue(1, WORKERS), v.maxValue(1024, WORKERS)), v.literal('auto')],
  WORKERS,
)

export const configSchema: v.GenericSchema = v.strictObject({
  $schema: v.optional(v.string('must be a string')),
  ...gatewayEntries,
  host: v.optional(nonEmptyText),
  port: v.optional(wholeNumber(0, 65_535)),
  workers: v.optional(workersSchema),
  tls: v.optional(v.strictObject({ cert: nonEmptyText, key: nonEmptyText })),
  drainSeconds: v.optional(wholeNumber(0, 3600)),
  logLevel: v.optional(v.picklist(LOG_LEVELS, `must be one of ${LOG_LEVELS.join(', ')}`)),
})

const URL_SCHEME = /^[a-z][a-z+]+:\/\//i
const JINJA_TAG = /\{[{%]/

/** Reads and checks a settings file. Its relative paths come back resolved against the file's own folder. */
export async function readConfig(path: string): Promise<Config> {
  const file = resolve(expandHome(path))
  try {
    if ((await kindOf(file)) !== 'file') throw new Error('there is no such file')
    const settings = await readObject(file)
    checkSettings(configSchema, settings)
    const { $schema: _, ...config } = settings
    return resolvePaths(config, dirname(file))
  } catch (cause) {
    const param = cause instanceof CachemeterError ? cause.param : undefined
    throw new CachemeterError('invalid_config', `${path}: ${messageOf(cause)}`, { param, cause })
  }
}

/** The options for a meter of a command's own. `store` is left out, so that a replay never warms a live index. */
export function meterOptionsOf({ models, maxMemoryBytes, maxThreads }: Config): MeterOptions {
  return { models: models && withoutUpstreams(models), maxMemoryBytes, maxThreads }
}

function resolvePaths(config: Config, folder: string): Config {
  const { ledger, spool, tls, models } = config
  if (tls) config.tls = { cert: within(folder, tls.cert), key: within(folder, tls.key) }
  if (spool !== undefined) config.spool = within(folder, spool)
  if (ledger !== undefined && ledger !== ':memory:' && !URL_SCHEME.test(ledger)) config.ledger = within(folder, ledger)
  for (const model of Object.values(models ?? {})) resolveModelPaths(model, folder)
  return config
}

function resolveModelPaths(model: ServedModelOptions, folder: string): void {
  const { tokenizer, chatTemplate } = model
  if (typeof tokenizer === 'object') tokenizer.ranks = within(folder, tokenizer.ranks)
  else if (tokenizer !== undefined && isPath(tokenizer, folder)) model.tokenizer = within(folder, tokenizer)
  if (chatTemplate !== undefined && !JINJA_TAG.test(chatTemplate)) model.chatTemplate = within(folder, chatTemplate)
}

/** `models/qwen` could be a Hugging Face id. It is a path if `models` stands beside the file, mistyped or not. */
function isPath(tokenizer: string, folder: string): boolean {
  const [first = ''] = tokenizer.split(/[\\/]/)
  return existsSync(within(folder, tokenizer.includes('@') ? tokenizer : first))
}

function within(folder: string, path: string): string {
  return resolve(folder, expandHome(path))
}
