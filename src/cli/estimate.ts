import { Command, InvalidArgumentError, Option } from 'commander'
import type { Price } from '../billing/rates.ts'
import { PRESET_NAMES, type PresetName } from '../cache/policy.ts'
import { CachemeterError } from '../errors.ts'
import { formatCount, formatDollars, formatShare } from '../html/format.ts'
import { loadListPrices } from '../providers/list-prices.ts'
import { type Estimate, estimate, type Workload } from '../replay/estimate.ts'
import { ARRIVALS } from '../replay/estimate-workload.ts'
import { parseRate } from './flags/model.ts'
import { formatTable, print, printable, printJson } from './print/output.ts'

interface Flags extends Pick<Workload, 'model' | 'turns' | 'prefixes' | 'activeHours' | 'arrivals'> {
  fixed: number
  varying?: number
  output?: number
  requests: number
  turnGap?: number
  inputPrice?: string
  outputPrice?: string
  cachedPrice?: string
  cache?: PresetName
  json?: true
}

/** The flag behind each of the workload's fields, so that an error names what was typed. */
const FLAG_OF: Record<string, string> = {
  fixedTokens: '--fixed',
  varyingTokens: '--varying',
  outputTokens: '--output',
  requestsPerDay: '--requests',
  turns: '--turns',
  secondsBetweenTurns: '--turn-gap',
  prefixes: '--prefixes',
  activeHours: '--active-hours',
  model: '--model',
  'price.input': '--input-price',
  'price.output': '--output-price',
  'price.cachedInput': '--cached-price',
}

/** `12.000` is refused, since it is twelve to some and twelve thousand to others. */
function count(typed: string): number {
  if (/^(?:\d+|\d{1,3}(?:[,_]\d{3})+)$/.test(typed)) return Number(typed.replace(/[,_]/g, ''))
  const [, amount, unit] = /^(\d+(?:\.\d{1,3})?)([km])$/i.exec(typed) ?? []
  if (!unit) throw new InvalidArgumentError('Give a whole number, such as 12000, 12,000 or 12k.')
  return Number(`${amount}e${unit.toLowerCase() === 'k' ? 3 : 6}`)
}

export function command(): Command {
  return new Command('estimate')
    .summary('price a workload with and without the cache')
    .description('Estimate what a workload costs with and without the cache, and which cache lifetime is cheapest.')
    .requiredOption('--fixed <tokens>', 'tokens in the prefix that every prompt shares', count)
    .option('--varying <tokens>', 'tokens that are new in each request (default: 0)', count)
    .option('--output <tokens>', 'tokens of each reply (default: 0)', count)
    .requiredOption('--requests <count>', 'requests a day, counting each turn of a conversation', count)
    .option('--model <name>', "take the policy and the list price from a model's name")
    .option('--input-price <dollars>', 'per million input tokens; replaces the list price', parseRate)
    .option('--output-price <dollars>', 'per million output tokens', parseRate)
    .option(
      '--cached-price <dollars>',
      "per million cached tokens (default: the policy's share of the input price)",
      parseRate,
    )
    .addOption(
      new Option('--cache <preset>', "the caching policy (default: the model's, or explicit)").choices(PRESET_NAMES),
    )
    .option('--turns <count>', 'requests in one conversation (default: 1)', count)
    .option('--turn-gap <seconds>', 'time between turns (default: 60)', count)
    .option('--prefixes <count>', 'how many different prefixes the requests are spread over (default: 1)', count)
    .option('--active-hours <hours>', 'hours a day with traffic (default: 24)', Number)
    .addOption(new Option('--arrivals <pattern>', 'how requests are spread (default: random)').choices(ARRIVALS))
    .option('--json', 'print one JSON document')
    .addHelpText(
      'after',
      `
Examples:
  cachemeter estimate --fixed 12000 --requests 5000 --input-price 3
  cachemeter estimate --model claude-sonnet-4-6 --fixed 12k --varying 300 --output 200 --turns 6 --requests 900`,
    )
    .action(run)
}

async function run(flags: Flags): Promise<void> {
  const { notes, ...terms } = await termsFrom(flags)
  const { model, turns, prefixes, activeHours, arrivals } = flags
  const sizes = { fixedTokens: flags.fixed, varyingTokens: flags.varying, outputTokens: flags.output }
  const traffic = { requestsPerDay: flags.requests, secondsBetweenTurns: flags.turnGap, turns, prefixes, activeHours }
  const result = namingFlags(() => estimate({ ...sizes, ...traffic, ...terms, model, arrivals }))
  result.assumptions.unshift(...notes())
  if (flags.json) printJson(result)
  else report(result)
}

async function termsFrom(flags: Flags): Promise<Pick<Workload, 'price' | 'cache'> & { notes: () => string[] }> {
  const { model, cache: policy, inputPrice: input, outputPrice: output, cachedPrice: cachedInput } = flags
  const prices = model === undefined ? undefined : await loadListPrices()
  const listed = prices?.termsFor(model ?? '')
  const cache = policy ?? listed?.cache
  if (input !== undefined) return { cache, price: { input, output, cachedInput }, notes: () => [] }

  const priceFor = listed?.price && listed.priceFor
  if (!priceFor) {
    const problem = prices ? `the price list has no ${JSON.stringify(model)}: give` : 'give --model or'
    throw new CachemeterError('invalid_config', `${problem} --input-price`, { param: '--input-price' })
  }
  if (output !== undefined || cachedInput !== undefined || policy !== undefined) {
    const problem = 'a list price comes with its own rates and caching policy: add --input-price to set your own'
    throw new CachemeterError('invalid_config', problem, { param: '--input-price' })
  }
  const at = Date.now()
  return {
    cache,
    price: (tokens) => priceFor({ at, input: tokens, request: {} }) as Price,
    notes: () => prices?.assumption(model ?? '').notes ?? [],
  }
}

function namingFlags<T>(work: () => T): T {
  try {
    return work()
  } catch (cause) {
    if (!(cause instanceof CachemeterError) || !cause.param) throw cause
    const param = FLAG_OF[cause.param] ?? cause.param
    throw new CachemeterError(cause.code, cause.message.replace(cause.param, param), { param, cause })
  }
}

function report({ withoutCache, withCache, best, lifetimes, assumptions }: Estimate): void {
  const rows = lifetimes.map((one) => [
    `${one.lifetime} cache`,
    formatDollars(one.daily),
    formatDollars(one.monthly),
    formatDollars(one.saving.monthly),
    formatShare(one.hitRate),
    one.breakEvenRequest === null ? 'never' : `request ${formatCount(one.breakEvenRequest)}`,
  ])
  const uncached = ['No cache', formatDollars(withoutCache.daily), formatDollars(withoutCache.monthly)]
  print(formatTable(['', 'A day', 'A month', 'Saved a month', 'Hit rate', 'Breaks even at'], [uncached, ...rows]))
  print()
  print(
    best && withCache
      ? `The ${best} lifetime pays best: it saves ${formatDollars(withCache.saving.monthly)} a month.`
      : 'The cache does not pay for this workload.',
  )
  print('\nAssumptions:')
  for (const sentence of assumptions) print(`  ${printable(sentence)}`)
}
