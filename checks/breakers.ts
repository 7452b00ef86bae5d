import type { SampleConversation as Request, SampleText } from '../benchmark/support/corpus.ts'
import type { Cause } from '../index.ts'
import type { JsonObject } from '../src/json/values.ts'

/** Edits each request of a conversation. `broken` is true from the chosen turn on. */
type Change = (request: Request, broken: boolean) => Request

export interface Breaker {
  name: string
  cause: Cause
  /** Whether the request after this one has something to lose to it. */
  fits(request: Request): boolean
  /** `last` is the last request before the break. */
  plant(last: Request, random: SampleText): Change
}

type Called = { function: { arguments: string } }
type Defined = { function: { description?: string; parameters: JsonObject } }

/** In characters: with less behind it, an edit may not reach into another block. */
const WORTH_CACHING = 1200
const SUMMARY = {
  role: 'user',
  content: 'Summary of the earlier turns: the work has begun, and nothing is settled yet.',
}

const always = (): boolean => true
const hasTools = ({ tools = [] }: Request): boolean => tools.length > 1
const pick = <T>(list: readonly T[], random: SampleText): T => list[random.below(list.length)] as T
const hex = (length: number, random: SampleText): string =>
  Array.from({ length }, () => random.below(16).toString(16)).join('')
const reversed = (value: JsonObject): JsonObject => Object.fromEntries(Object.entries(value).reverse())

const TIMES: ((date: Date) => string)[] = [
  (date) => `Current time: ${date.toISOString()}`,
  (date) => `Today is ${date.toLocaleDateString('en-US', { dateStyle: 'full' })}.`,
  (date) => date.toLocaleString('de-DE', { dateStyle: 'medium', timeStyle: 'short' }),
  (date) => `Now: ${date.toUTCString()}`,
  (date) => `It is ${date.toLocaleString('en-US')}`,
  (date) => `timestamp=${Math.floor(date.getTime() / 1000)}`,
  (date) => `Fecha: ${date.toLocaleDateString('es-ES', { dateStyle: 'long' })}`,
]
const IDS: ((random: SampleText) => string)[] = [
  (random) => `Session: ${[8, 4, 4, 4, 12].map((length) => hex(length, random)).join('-')}`,
  (random) => `User ID: ${1000 + random.below(1e6)}`,
  (random) => `You are helping user_${hex(10, random)}7.`,
  (random) => `[trace ${hex(32, random)}]`,
  (random) => `Signed in as pat${random.below(1e6)}@example.com`,
]

/** Puts a line at the top of the system prompt, at its end, or before one of its lines. */
function withLine(lines: [string, string], last: Request, random: SampleText): Change {
  const count = String(last.messages[0]?.content).split('\n').length
  const at = pick([0, 0, random.below(count), count], random)
  return (request, broken) => {
    const system = request.messages[0] as JsonObject
    system.content = String(system.content)
      .split('\n')
      .toSpliced(at, 0, lines[Number(broken)] as string)
      .join('\n')
    return request
  }
}

function whenBroken(edit: (request: Request) => unknown): Change {
  return (request, broken) => {
    if (broken) edit(request)
    return request
  }
}

/** The messages that pass a test and have enough of the history after them. */
function early({ messages }: Request, test: (message: JsonObject) => unknown): number[] {
  const behind = (at: number): number =>
    messages.slice(at + 1).reduce((sum, { content }) => sum + String(content ?? '').length, 0)
  return messages.flatMap((message, at) => (at > 0 && test(message) && behind(at) > WORTH_CACHING ? [at] : []))
}

const hasText = ({ content }: JsonObject): boolean => typeof content === 'string' && content.length > 20
const isReply = ({ role }: JsonObject): boolean => role === 'assistant'
const hasArguments = ({ tool_calls: calls }: JsonObject): boolean =>
  Array.isArray(calls) && Object.keys(JSON.parse((calls[0] as Called).function.arguments)).length > 1
const isLong = (request: Request): boolean => early(request, always).length > 0

function trimming(name: string, kept: JsonObject[]): Breaker {
  return {
    name,
    cause: 'history_trimmed',
    fits: (request) => early(request, isReply).length > 1,
    plant(last, random) {
      const [from = 0, ...later] = early(last, isReply)
      const to = pick(later, random)
      return whenBroken(({ messages }) => messages.splice(from, to - from, ...kept))
    },
  }
}

export const BREAKERS: Breaker[] = [
  {
    name: 'A time in the system prompt',
    cause: 'timestamp',
    fits: isLong,
    plant(last, random) {
      const [format, start] = [pick(TIMES, random), Date.UTC(2026, 0, 1) + random.below(3e7) * 1000]
      return withLine([format(new Date(start)), format(new Date(start + 86_400_000 + random.below(1e9)))], last, random)
    },
  },
  {
    name: 'An id in the system prompt',
    cause: 'identifier',
    fits: isLong,
    plant(last, random) {
      const format = pick(IDS, random)
      return withLine([format(random), format(random)], last, random)
    },
  },
  {
    name: 'A sentence of the system prompt',
    cause: 'system_changed',
    fits: isLong,
    plant: (last, random) =>
      withLine(['Keep answers short.', `Keep to ${random.word()} and ${random.word()}${random.word()}.`], last, random),
  },
  {
    name: 'Key order of a schema',
    cause: 'key_order',
    fits: (request) => hasTools(request) && isLong(request),
    plant(last, random) {
      const filled = (last.tools as Defined[]).flatMap((tool, at) =>
        Object.keys(tool.function.parameters?.properties ?? {}).length > 0 ? [at] : [],
      )
      const at = pick(filled, random)
      return whenBroken(({ tools }) => {
        const defined = (tools as Defined[])[at]?.function as Defined['function']
        defined.parameters = reversed(defined.parameters)
      })
    },
  },
  {
    name: 'Key order of arguments',
    cause: 'key_order',
    fits: (request) => early(request, hasArguments).length > 0,
    plant(last, random) {
      const at = pick(early(last, hasArguments), random)
      return whenBroken(({ messages }) => {
        const [{ function: called }] = (messages[at] as JsonObject).tool_calls as [Called]
        called.arguments = JSON.stringify(reversed(JSON.parse(called.arguments)))
      })
    },
  },
  {
    name: 'Tools in another order',
    cause: 'tools_reordered',
    fits: (request) => hasTools(request) && isLong(request),
    plant({ tools = [] }, random) {
      const at = random.below(tools.length - 1)
      return whenBroken(({ tools = [] }) => tools.push(...tools.splice(at, 1)))
    },
  },
  {
    name: 'A tool removed or reworded',
    cause: 'tools_changed',
    fits: (request) => hasTools(request) && isLong(request),
    plant({ tools = [] }, random) {
      const [at, removed] = [random.below(tools.length), random.below(2)]
      return whenBroken(({ tools = [] }) => {
        if (removed) tools.splice(at, 1)
        else (tools[at] as Defined).function.description += ' Use it sparingly.'
      })
    },
  },
  {
    name: 'An earlier message edited',
    cause: 'history_edited',
    fits: (request) => early(request, hasText).length > 0,
    plant(last, random) {
      const at = pick(early(last, hasText), random)
      const edits = [
        (text: string) => `Note: ${text}`,
        (text: string) => `${text.slice(0, text.length / 2)} [cut]`,
        () => '[cleared]',
      ]
      const edit = pick(edits, random)
      return whenBroken(({ messages }) =>
        Object.assign(messages[at] as JsonObject, { content: edit(String(messages[at]?.content)) }),
      )
    },
  },
  trimming('Earlier turns dropped', []),
  trimming('Earlier turns summarised', [SUMMARY]),
  {
    name: 'Another model',
    cause: 'model_changed',
    fits: isLong,
    plant: () => whenBroken((request) => Object.assign(request, { model: 'other' })),
  },
  {
    name: 'Another reasoning effort',
    cause: 'setting_changed',
    fits: isLong,
    plant: () => (request, broken) => ({ ...request, effort: broken ? 'high' : 'low' }),
  },
]
