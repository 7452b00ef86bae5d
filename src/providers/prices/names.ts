// The price list matches names by their start or a part, which would give `claude-opus-4-6-fast` the price of
// `claude-opus-4-6`. Here a name is an entry's own only if all it adds is a date, a revision or a region.
import type { MatchLogic, ModelInfo } from '@pydantic/genai-prices'

const DATES = /[-@](?:20\d\d-\d\d-\d\d|20\d{6}|[01]\d-20\d\d|[01]\d-[0-3]\d|\d{3,4})(?=$|[-:@[])/g
const REVISION = /-v\d+:\d+$|(?<=^claude.*)-v\d(?=$|\[)|\[1m\]$/g
const BEDROCK_PREFIX =
  /^(?:(?:global|regional|us|us-gov|eu|apac|jp|au|ca|in)\.)?(?:(?:anthropic|amazon|meta|openai|mistral|deepseek)\.)?/
const NEUTRAL = new Set(['', '0', 'latest', 'default', 'preview', 'exp', 'customtools'])

/** The words that tell a model from its relatives, in an order that does not depend on the spelling. */
function stemOf(name: string): string {
  const bare = name.toLowerCase().replace(/^.*\//, '').replace(BEDROCK_PREFIX, '')
  const words = bare
    .replace(DATES, '')
    .replace(REVISION, '')
    .split(/[^a-z\d]+/)
    .filter((word) => !NEUTRAL.has(word))
  const isNumber = (word: string): boolean => /^\d/.test(word)
  return [...words.filter((word) => !isNumber(word)).sort(), ...words.filter(isNumber)].join('-')
}

/** Whether two names are of one model, such as an alias and its snapshot, or the maker's name and Bedrock's. */
export function isSameModel(a: string, b: string): boolean {
  return a === b || stemOf(a) === stemOf(b)
}

export function isOwnEntry(name: string, { id, match }: ModelInfo): boolean {
  // A fine-tuned model's name ends in words of its owner's.
  return /^ft:|\.ft-/.test(id) || isSameModel(name, id) || spells(match, name.toLowerCase())
}

function spells(match: MatchLogic, name: string): boolean {
  if ('or' in match) return match.or.some((one) => spells(one, name))
  if ('and' in match) return match.and.some((one) => spells(one, name))
  if ('regex' in match) return match.regex.endsWith('$') && new RegExp(match.regex).test(name)
  return isSameModel(name, Object.values(match)[0] as string)
}
