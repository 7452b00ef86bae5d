import { type Command, InvalidArgumentError, Option } from 'commander'
import { CACHED_FROM, type CachedFrom } from '../../billing/counts.ts'
import { PRESET_NAMES, type PresetName } from '../../cache/policy.ts'
import { CachemeterError } from '../../errors.ts'
import { ANY_MODEL } from '../../meter/model-patterns.ts'
import type { MeterOptions, ModelOptions } from '../../meter/options.ts'
import { ENDPOINTS } from '../../prompt/conversation.ts'

export interface ModelFlags {
  config?: string
  tokenizer?: string
  chatTemplate?: string
  inputPrice?: string
  outputPrice?: string
  cachedPrice?: string
  cache?: PresetName
  blockTokens?: number
  ttl?: number
  minTokens?: number
  cachedFrom?: CachedFrom
}

const SECONDS_IN: Record<string, number> = { ms: 0.001, s: 1, m: 60, h: 3600, d: 86_400 }

/** Reads a flag such as `90`, `1.5s`, `5m` or `1h`. */
export function parseSeconds(text: string): number {
  const [, amount, unit = 's'] = /^(\d+(?:\.\d+)?) ?(ms|[smhd])?$/.exec(text) ?? []
  if (amount === undefined) throw new InvalidArgumentError('Give a duration such as 30s, 5m or 1h.')
  return Number(amount) * (SECONDS_IN[unit] as number)
}

export function parseCount(text: string): number {
  if (!/^\d+$/.test(text)) throw new InvalidArgumentError('Give a whole number, such as 1024.')
  return Number(text)
}

/** Stays text, so that no digit is lost. */
export function parseRate(text: string): string {
  if (!/^\$?(\d+|\d*\.\d+)$/.test(text))
    throw new InvalidArgumentError('Give dollars per million tokens, such as 3.83.')
  return text.replace('$', '').replace(/^\./, '0.')
}

export function endpointOption(): Option {
  return new Option('--endpoint <name>', 'the API of requests that do not name one (default: inferred)').choices(
    ENDPOINTS,
  )
}

/** Adds `--config`, `--tokenizer` and `--chat-template`. */
export function addTokenizerFlags(command: Command): Command {
  return command
    .optionsGroup('Models:')
    .option('--config <file>', 'a settings file; the flags below win over it')
    .option('--tokenizer <source>', 'a Hugging Face id, a folder or a file (default: the embedded o200k)')
    .option('--chat-template <file>', "a Jinja template (default: the tokenizer's own)")
}

/** Adds the tokenizer's flags, and those of price and policy. */
export function addModelFlags(command: Command): Command {
  return addTokenizerFlags(command)
    .option('--input-price <dollars>', 'per million input tokens', parseRate)
    .option('--output-price <dollars>', 'per million output tokens', parseRate)
    .option(
      '--cached-price <dollars>',
      "per million cached tokens (default: the policy's share of the input price)",
      parseRate,
    )
    .addOption(new Option('--cache <preset>', 'the caching policy').choices(PRESET_NAMES))
    .option('--block-tokens <count>', 'the block size of a policy that stores blocks', parseCount)
    .option('--ttl <duration>', 'the lifetime of those blocks, such as 10m', parseSeconds)
    .option('--min-tokens <count>', 'the shortest prefix that is cached', parseCount)
    .addOption(
      new Option(
        '--cached-from <source>',
        "which count of cached tokens is billed: ours (index), the provider's (upstream), or the lower of the two (confirmed)",
      ).choices(CACHED_FROM),
    )
}

/** The settings file's models with the flags laid over each. Any other model matches `'*'`. */
export async function meterOptionsFrom(flags: ModelFlags): Promise<MeterOptions> {
  const options = flags.config === undefined ? {} : await readOptions(flags.config)
  const models = Object.entries<ModelOptions>({ [ANY_MODEL]: {}, ...options.models })
  return { ...options, models: Object.fromEntries(models.map(([name, model]) => [name, withFlags(model, flags)])) }
}

async function readOptions(path: string): Promise<MeterOptions> {
  const { meterOptionsOf, readConfig } = await import('../config.ts')
  return meterOptionsOf(await readConfig(path))
}

function withFlags(model: ModelOptions, flags: ModelFlags): ModelOptions {
  const { tokenizer = model.tokenizer, chatTemplate = model.chatTemplate, cachedFrom = model.cachedFrom } = flags
  return { ...model, tokenizer, chatTemplate, cachedFrom, price: priceOf(model, flags), cache: policyOf(model, flags) }
}

/** A price is replaced whole, since rates that were set beside another input rate would no longer fit. */
function priceOf({ price }: ModelOptions, flags: ModelFlags): ModelOptions['price'] {
  const { inputPrice: input, outputPrice: output, cachedPrice: cachedInput } = flags
  if ((input ?? output ?? cachedInput) === undefined) return price
  if (input === undefined || output === undefined) {
    throw new CachemeterError('invalid_config', 'a price needs both --input-price and --output-price')
  }
  return { input, output, cachedInput }
}

function policyOf(model: ModelOptions, flags: ModelFlags): ModelOptions['cache'] {
  const base = flags.cache ?? model.cache
  const changes = Object.entries({ blockTokens: flags.blockTokens, ttlSeconds: flags.ttl, minTokens: flags.minTokens })
  const given = changes.filter(([, value]) => value !== undefined)
  if (given.length === 0) return base
  return { ...(typeof base === 'string' ? { preset: base } : base), ...Object.fromEntries(given) }
}
