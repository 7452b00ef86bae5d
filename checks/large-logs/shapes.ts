// Logs of any length, newest first. Each function gives the records of call number `n`.
import { WITH_PROMPT, WITHOUT_PROMPT } from '../../__test__/replay/formats.ts'
import { SampleText } from '../../benchmark/support/corpus.ts'

export const TURNS = 20
const sample = new SampleText(1)
const RULES = sample.text(16_000)
const PASSAGES = Array.from({ length: 1024 }, () => sample.text(1600))
const timeOf = (n) => Date.UTC(2026, 9, 1) - n * 1000
const passage = (n) => PASSAGES[n % PASSAGES.length]

/** A turn of a conversation that only grows. */
function turnAt(n) {
  const [conversation, turn] = [Math.floor(n / TURNS), TURNS - 1 - (n % TURNS)]
  const history = Array.from({ length: 2 * turn + 1 }, (_, at) => ({
    role: at % 2 ? 'assistant' : 'user',
    content: `Step ${at} of task ${conversation}. ${passage(conversation * 41 + at)}`,
  }))
  const request = { model: 'gpt-4o', messages: [{ role: 'system', content: RULES }, ...history] }
  return { id: `call ${n}`, at: timeOf(n), request, fresh: 900, read: 3500 + 800 * turn, written: 0, output: 400 }
}

const question = (n, model, system) => [
  {
    time: timeOf(n),
    request: { model, system, messages: [{ role: 'user', content: `${n}: ${passage(n).slice(0, 200)}` }] },
  },
]
/** A tool's result, as a transcript or a rollout holds one for each call. */
const withResult = (write) => (n) => [
  ...write(turnAt(n)),
  { type: 'user', sessionId: 's', message: { content: passage(n) } },
]

export const SHAPES = {
  ...Object.fromEntries(Object.entries(WITH_PROMPT).map(([name, write]) => [name, (n) => write(turnAt(n))])),
  claudeCode: withResult(WITHOUT_PROMPT.claudeCode),
  codex: withResult(WITHOUT_PROMPT.codex),
  /** LiteLLM's spend log as it is kept by default, without prompts. */
  bareSpend: (n) =>
    WITH_PROMPT.spend({ ...turnAt(n), request: { model: 'gpt-4o' } }).map((row) => ({
      ...row,
      api_key: passage(n).slice(0, 500),
    })),
  usage: (n) => WITHOUT_PROMPT.own(turnAt(n)),
  /** The same, in conversations of their own. */
  sessions: (n) => WITHOUT_PROMPT.own(turnAt(n)).map((line) => ({ ...line, session: `s${Math.floor(n / TURNS)}` })),
  misses: (n) => question(n, 'claude-sonnet-4-6', `Now: ${new Date(timeOf(n)).toISOString()}\n${RULES.slice(0, 8000)}`),
  tiny: (n) => question(n, 'claude-sonnet-4-6', 'Be brief.'),
  names: (n) => question(n, `model-${n}`, 'Be brief.'),
}
