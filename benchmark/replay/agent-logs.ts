// Folders of generated transcripts and rollouts, with the fields that the real agents write: some 3.3 KB a call.
import { hash } from 'node:crypto'
import { mkdirSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { SampleText } from '../support/corpus.ts'

interface Turn {
  readonly id: string
  readonly at: number
  readonly read: number
  readonly added: number
  readonly output: number
}

interface Session {
  readonly id: string
  readonly number: number
  readonly cwd: string
  readonly turns: readonly Turn[]
}

const START = Date.UTC(2026, 6, 1)
const DAYS = 90
const random = new SampleText(3)
const PASSAGES = Array.from({ length: 4096 }, () => random.text(400).replaceAll('. ', '.\n"a" '))
const iso = (at: number): string => new Date(at).toISOString()
const token = (seed: string, length: number): string => hash('sha256', seed, 'hex').slice(0, length)
const uuid = (seed: string): string => token(seed, 32).replace(/(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-')

/** Mostly short, and now and then a whole file. */
function text(mean: number): string {
  const length = 1 + random.below(random.below(20) === 0 ? 21 * mean : mean)
  return Array.from({ length: Math.ceil(length / 400) }, () => PASSAGES[random.below(PASSAGES.length)])
    .join('')
    .slice(0, length)
}

/** One turn in fifty comes after the cache has expired, and one in a hundred loses its history for no visible reason. */
function sessionOf(number: number): Session {
  let [at, held] = [START + random.below(DAYS * 1440) * 60_000, 0]
  const turns = Array.from({ length: 10 + random.below(180) }, (_, turn): Turn => {
    const luck = random.below(100)
    at += luck < 2 ? 1_200_000 : 2000 + random.below(30_000)
    const grown = held + (turn === 0 ? 18_000 : 100 + random.below(1500))
    const read = luck < 2 ? 0 : luck < 3 ? Math.min(held, 15_000) : held
    held = grown
    return { id: `${number} ${turn}`, at, read, added: grown - read, output: 60 + random.below(600) }
  })
  return { id: uuid(`${number}`), number, cwd: `/home/dev/work/project-${number % 25}`, turns }
}

function transcript({ id: sessionId, number, cwd, turns }: Session): [string, object[]] {
  const model = number % 3 ? 'claude-sonnet-4-6' : 'claude-opus-4-6'
  const lines = turns.flatMap(({ id, at, read, added, output }) => {
    const line = (part: number, type: string, fields: object): object => ({
      ...{ parentUuid: uuid(`${id} ${part - 1}`), isSidechain: false, userType: 'external', cwd, sessionId },
      ...{ version: '2.1.114', gitBranch: 'main', type, ...fields, uuid: uuid(`${id} ${part}`) },
      timestamp: iso(at + 400 * part),
    })
    const reply = (part: number, block: object, stop_reason: string | null): object => {
      const usage = {
        ...{ input_tokens: 3, cache_creation_input_tokens: added, cache_read_input_tokens: read },
        cache_creation: { ephemeral_5m_input_tokens: added, ephemeral_1h_input_tokens: 0 },
        ...{ output_tokens: stop_reason ? output : 2, service_tier: 'standard' },
      }
      const head = { model, id: `msg_${token(id, 24)}`, type: 'message', role: 'assistant' }
      const message = { ...head, content: [block], stop_reason, stop_sequence: null, usage }
      return line(part, 'assistant', { message, requestId: `req_${token(`r${id}`, 24)}` })
    }
    const [tool, result] = [`toolu_${token(`t${id}`, 24)}`, text(380)]
    const content = [{ tool_use_id: tool, type: 'tool_result', content: result }]
    return [
      reply(0, { type: 'text', text: text(150) }, null),
      reply(1, { type: 'tool_use', id: tool, name: 'Bash', input: { command: text(150) } }, 'tool_use'),
      line(2, 'user', { message: { role: 'user', content }, toolUseResult: { stdout: result, stderr: '' } }),
    ]
  })
  return [`projects/${cwd.replace(/\W/g, '-')}/${sessionId}.jsonl`, lines]
}

function rollout({ id: thread, cwd, turns }: Session): [string, object[]] {
  const line = (at: number, type: string, payload: object): object => ({ timestamp: iso(at), type, payload })
  const start = turns[0]?.at ?? START
  const total = {
    input_tokens: 0,
    cached_input_tokens: 0,
    output_tokens: 0,
    reasoning_output_tokens: 0,
    total_tokens: 0,
  }
  const lines = turns.flatMap(({ id, at, read, added, output }, turn) => {
    const input = read + added
    const counts = { input_tokens: input, cached_input_tokens: read, output_tokens: output }
    const last = { ...counts, reasoning_output_tokens: output >> 1, total_tokens: input + output }
    for (const key of Object.keys(total) as (keyof typeof total)[]) total[key] += last[key]
    const info = { total_token_usage: { ...total }, last_token_usage: last, model_context_window: 258_400 }
    const limits = { primary: { used_percent: 12, window_minutes: 300, resets_at: 1_790_000_000 }, secondary: null }
    const call_id = `call_${token(id, 24)}`
    const context = { cwd, approval_policy: 'on-request', sandbox_policy: { type: 'read-only' }, model: 'gpt-5.4' }
    return [
      ...(turn % 8 === 0 ? [line(at, 'turn_context', context)] : []),
      line(at, 'response_item', { type: 'reasoning', summary: [], encrypted_content: token(id, 64).repeat(14) }),
      line(at, 'response_item', { type: 'function_call', name: 'shell', arguments: text(150), call_id }),
      line(at + 1, 'event_msg', { type: 'token_count', info, rate_limits: limits }),
      line(at + 400, 'response_item', { type: 'function_call_output', call_id, output: text(850) }),
    ]
  })
  const base_instructions = { text: PASSAGES.slice(0, 40).join('') }
  const meta = line(start, 'session_meta', { id: thread, timestamp: iso(start), cwd, base_instructions })
  const day = iso(start).slice(0, 10)
  return [`sessions/${day.replaceAll('-', '/')}/rollout-${day}T00-00-00-${thread}.jsonl`, [meta, ...lines]]
}

/** Gives the number of calls. */
export function writeAgentLogs(agent: 'claude' | 'codex', folder: string, megabytes: number): number {
  let calls = 0
  for (let number = 0, bytes = 0; bytes < megabytes * 1e6; number++) {
    const session = sessionOf(number)
    const [name, lines] = (agent === 'claude' ? transcript : rollout)(session)
    const content = Buffer.from(lines.map((line) => `${JSON.stringify(line)}\n`).join(''))
    mkdirSync(dirname(join(folder, name)), { recursive: true })
    writeFileSync(join(folder, name), content)
    bytes += content.length
    calls += session.turns.length
  }
  return calls
}
