import * as v from 'valibot'
import { CACHED_FROM } from '../billing/counts.ts'
import { RAW_ENDPOINTS } from '../billing/receipt.ts'
import { PRESET_NAMES } from '../cache/policy.ts'
import { CachemeterError } from '../errors.ts'
import { formatPath, type Path } from '../json/path.ts'
import { ENDPOINTS } from '../prompt/conversation.ts'
import { LATER_SYSTEM } from '../prompt/messages.ts'
import { SECTIONS } from '../prompt/prompt.ts'

const A_YEAR_IN_SECONDS = 366 * 24 * 3600
const MIB = 1024 * 1024
/** A digest takes this many tokens. */
const MIN_MEDIA_TOKENS = 8

export function wholeNumber(least: number, most: number = Number.MAX_SAFE_INTEGER): v.GenericSchema<number> {
  const message = `must be a whole number ${most === Number.MAX_SAFE_INTEGER ? `of ${least} or more` : `from ${least} to ${most}`}`
  return v.pipe(v.number(message), v.integer(message), v.minValue(least, message), v.maxValue(most, message))
}

export const nonEmptyText: v.GenericSchema<string> = v.pipe(
  v.string('must be a string'),
  v.nonEmpty('must not be empty'),
)

const oneOf = <const T extends readonly string[]>(names: T): v.PicklistSchema<T, string> =>
  v.picklist(names, `must be one of ${names.join(', ')}`)

const RATE = 'must be dollars per million tokens, such as 3.83 or "3.83"'
const rate = v.union(
  [
    v.pipe(v.number(RATE), v.minValue(0, RATE), v.maxValue(1e12, RATE)),
    v.pipe(v.string(RATE), v.regex(/^\d{1,12}(\.\d{1,30})?$/, RATE)),
  ],
  RATE,
)
const MULTIPLE = 'must be a multiple of the input rate, from 0 to 100'
const multiple = v.pipe(v.number(MULTIPLE), v.minValue(0, MULTIPLE), v.maxValue(100, MULTIPLE))
const seconds = wholeNumber(1, A_YEAR_IN_SECONDS)
const ttlName = v.pipe(v.string(), v.regex(/^\d+[smh]$/, 'must be named as markers name it, such as 5m or 1h'))
const mediaTokens = v.optional(wholeNumber(MIN_MEDIA_TOKENS, 500_000))
const ORDER = `must list ${SECTIONS.join(', ')} once each`

const policy = v.strictObject({
  preset: v.optional(oneOf(PRESET_NAMES)),
  order: v.optional(
    v.pipe(
      v.array(oneOf(SECTIONS), ORDER),
      v.length(SECTIONS.length, ORDER),
      v.check((order) => new Set(order).size === order.length, ORDER),
    ),
  ),
  minTokens: v.optional(wholeNumber(0, 10_000_000)),
  readMultiple: v.optional(multiple),
  blockTokens: v.optional(wholeNumber(1, 10_000_000)),
  ttlSeconds: v.optional(seconds),
  maxMarkers: v.optional(wholeNumber(1, 1000)),
  lookback: v.optional(wholeNumber(1)),
  lifetimes: v.optional(
    v.pipe(
      v.record(ttlName, v.strictObject({ seconds, writeMultiple: multiple })),
      v.minEntries(1, 'must hold a lifetime'),
    ),
  ),
})

const mediaPrice = v.optional(
  v.strictObject({ input: v.optional(rate), cachedInput: v.optional(rate), output: v.optional(rate) }),
)

const priceEntries = {
  input: rate,
  output: rate,
  cachedInput: v.optional(rate),
  cacheWrite: v.optional(v.record(ttlName, rate)),
  media: v.optional(v.strictObject({ audio: mediaPrice, image: mediaPrice, video: mediaPrice })),
  webSearches: v.optional(rate),
}
export const priceSchema: v.GenericSchema = v.strictObject(priceEntries)

const START = 'must be a date such as 2027-02-01 (UTC), or a time with its offset such as 2027-02-01T00:00+01:00'
const start = v.pipe(
  v.string(START),
  v.regex(/^\d{4}-\d\d-\d\d(T\d\d:\d\d(:\d\d(\.\d{1,3})?)?(Z|[+-]\d\d:\d\d))?$/, START),
  // `Date` reads 30 February as a day in March.
  v.check((text) => Date.parse(text) >= 0 && new Date(text.slice(0, 10)).toJSON().startsWith(text.slice(0, 10)), START),
)
const priceList = v.pipe(
  v.array(v.strictObject({ ...priceEntries, from: v.optional(start) })),
  v.minLength(1, 'must hold a price'),
  v.check(
    (list) => new Set(list.map(({ from }) => (from ? Date.parse(from) : 0))).size === list.length,
    'must give each price a different `from`',
  ),
)
export const datedPricesSchema: v.GenericSchema = v.lazy((sent) => {
  // Without a value, it is being asked for its JSON Schema.
  if (sent === undefined) return v.union([priceSchema, priceList])
  return Array.isArray(sent) ? priceList : priceSchema
})

const termsEntries = {
  price: v.optional(datedPricesSchema),
  cache: v.optional(v.union([oneOf(PRESET_NAMES), policy], `must be one of ${PRESET_NAMES.join(', ')}, or a policy`)),
  cachedFrom: v.optional(oneOf(CACHED_FROM)),
}

export const modelEntries: v.ObjectEntries = {
  ...termsEntries,
  tokenizer: v.optional(
    v.union(
      [
        nonEmptyText,
        v.strictObject({
          ranks: nonEmptyText,
          pattern: nonEmptyText,
          specialTokens: v.optional(v.record(v.string(), wholeNumber(0))),
        }),
      ],
      'must be a Hugging Face id, a folder, a file, or { ranks, pattern }',
    ),
  ),
  chatTemplate: v.optional(nonEmptyText),
  capacityTokens: v.optional(wholeNumber(1)),
  mediaTokens: v.optional(v.strictObject({ image: mediaTokens, audio: mediaTokens, file: mediaTokens })),
  laterSystem: v.optional(oneOf(LATER_SYSTEM)),
  contextTokens: v.optional(wholeNumber(1)),
  modalities: v.optional(v.array(oneOf(['image', 'audio']), 'must be a list, such as ["image"] or []')),
  loadedTools: v.optional(oneOf(['tools', 'history'])),
  endpoints: v.optional(v.array(oneOf([...ENDPOINTS, ...RAW_ENDPOINTS]), 'must be a list, such as ["embeddings"]')),
  openRouter: v.optional(v.record(v.string(), v.unknown())),
}

/** The meter's options that JSON can hold, apart from `models`. */
export const meterEntries: v.ObjectEntries = {
  store: v.optional(nonEmptyText),
  maxMemoryBytes: v.optional(wholeNumber(MIB)),
  maxThreads: v.optional(wholeNumber(1, 64)),
}

const callback = v.optional(v.function('must be a function'))
const settingsEntries = { models: v.optional(v.record(nonEmptyText, v.strictObject(modelEntries))), termsFor: callback }

export const termsSchema: v.GenericSchema = v.strictObject({
  ...termsEntries,
  priceFor: callback,
  hosted: v.optional(v.boolean('must be true or false')),
})
export const settingsSchema: v.GenericSchema = v.strictObject(settingsEntries)
export const optionsSchema: v.GenericSchema = v.strictObject({
  ...settingsEntries,
  ...meterEntries,
  onReceipt: callback,
})

export function invalidConfig(path: Path, problem: string): CachemeterError {
  const param = formatPath(path) || 'options'
  return new CachemeterError('invalid_config', `${param} ${problem}`, { param })
}

/** Throws an error that names the first setting at fault. `base` is where `value` stands among the settings. */
export function checkSettings(schema: v.GenericSchema, value: unknown, base: Path = []): void {
  const issue = v.safeParse(schema, value, { abortEarly: true }).issues?.[0]
  if (issue) throw describe(issue, base)
}

function describe(issue: v.BaseIssue<unknown>, base: Path): CachemeterError {
  const path = [...base, ...(issue.path ?? []).map((step) => step.key as string | number)]
  // A union holds the complaints of all its forms. The one that got inside the value is the form that was meant.
  const inner = issue.issues?.find((candidate) => candidate.path)
  if (inner) return describe(inner, path)
  if (issue.type !== 'strict_object' && issue.type !== 'record') return invalidConfig(path, issue.message)
  if (issue.expected === 'Object') {
    const example = path.at(-1) === 'cacheWrite' ? ' of rates by lifetime, such as { "5m": 3.75 }' : ''
    return invalidConfig(path, `must be an object${example}`)
  }
  const misnamed = misnamedRate(path.slice(0, -1), issue.path?.at(-1)?.input)
  if (misnamed) return misnamed
  return invalidConfig(path, issue.expected === 'never' ? 'is not a known setting' : 'is required')
}

/** How other price lists spell our rates. The first that matches is meant. */
const RATE_SPELLINGS = Object.entries({
  cacheWrite: /writ|creat/i,
  cachedInput: /cache|read|hit/i,
  input: /^in$|input|prompt/i,
  output: /^out$|output|completion/i,
  webSearches: /search/i,
})

/** Looked for before a missing rate is named, since `prompt` is the cause of a missing `input`. */
function misnamedRate(path: Path, price: unknown): CachemeterError | undefined {
  if (path.findLast((step) => typeof step === 'string') !== 'price' && !path.includes('prices')) return undefined
  for (const key of Object.keys(Object(price)).filter((key) => !(key in priceEntries))) {
    const [meant] = RATE_SPELLINGS.find(([, spelling]) => spelling.test(key)) ?? []
    if (meant) return invalidConfig([...path, key], `is not a known setting: did you mean ${meant}?`)
  }
  return undefined
}
