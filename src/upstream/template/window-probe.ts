// Finds out whether a template can be rendered through windows.
import { native } from '../../native/index.ts'
import type { EnginePrompt } from '../request/engine-prompt.ts'
import { sampleCall, samplePrompt, sampleTool, says } from '../request/samples.ts'
import { type Window, windowOf, windowStarts } from './window.ts'

type Render = (...window: Window) => Promise<string>

/** By the letters of `EnginePrompt.roles`, with capitals for reasoning. A request ends at each space. */
const SCRIPTS = [
  'u au Au au Auu Au su au Au',
  'u ct Ct Ctt ct Au Ct ct au ct Ct Au',
  'u Ctu Ctu ct Ctu ctu Cts Ct A u Ct t au',
  'u au Ct Ct ct Ctt Ct ct Ct Ct au au',
]
const TOOL = 'probe_tool'
/** The probes' conversations are long enough to show a rule that counts to a lower number. */
const HIGH_NUMBER = /\b(?:[89]|[1-9]\d+)\b/
const CODE = /\{[{%].*?[%}]\}/gs
const STRING = /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/gs
const TESTED = /(["'])([^"'\\\n]{3,})\1\s+(?:not\s+)?in\b|(?:startswith|endswith)\(\s*(["'])([^"'\\\n]{3,})\3/g

/** Whether a template may count messages, or cut texts, at a length that no probe reaches. */
export function countsFar(source: string): boolean {
  return (source.match(CODE) ?? []).some((code) => HIGH_NUMBER.test(code.replace(STRING, '')))
}

/** The markup that a template looks for in texts, such as `/no_think`. A message with any has no stand-in. */
export function testedMarkup(source: string): string[] {
  const literals = [...source.matchAll(TESTED)].map((match) => (match[2] ?? match[4]) as string)
  return [...new Set(literals)].filter((literal) => /\W/.test(literal))
}

function messagesOf(script: string): object[] {
  let [calls, results] = [0, 0]
  return [...script].map((letter, index) => {
    const text = `Text ${index}`
    if (letter === 'u' || letter === 's') return says(letter === 'u' ? 'user' : 'system', text)
    if (letter === 't') return { ...says('tool', text), tool_call_id: sampleCall(TOOL, results++).id }
    const count = /^ct*/i.exec(script.slice(index))?.[0].length ?? 1
    const tool_calls = Array.from({ length: count - 1 }, () => sampleCall(TOOL, calls++))
    const reasoning_content = letter < 'a' ? `Thought ${index}` : undefined
    return { ...says('assistant', count > 1 && index % 2 ? '' : text), reasoning_content, tool_calls }
  })
}

/** Whether a window either gives the whole rendering of each next turn, and of each turn taken back, or is seen not to. */
export async function windowsHold(render: Render): Promise<boolean> {
  const attempt = (window: Window | undefined): Promise<string | undefined> | undefined =>
    window && render(...window).catch(() => undefined)
  for (const [number, script] of SCRIPTS.entries()) {
    const messages = messagesOf(script.replaceAll(' ', ''))
    const [system, tools] = [number % 2 ? [] : [says('system', 'Rules')], number > 0 ? [sampleTool(TOOL)] : undefined]
    let length = 0
    const turns = script.split(' ').map(async (added): Promise<[EnginePrompt, string | undefined]> => {
      length += added.length
      const prompt = samplePrompt([...system, ...messages.slice(0, length)], tools)
      return [prompt, await attempt([[prompt.system, ...prompt.messages.from(0)], [prompt.tools]])]
    })
    const rendered = await Promise.all(turns)
    const verdicts = rendered.slice(1).flatMap(([later, whole], index) => {
      const [earlier, wholeBefore] = rendered[index] as (typeof rendered)[number]
      return windowStarts(later, earlier, earlier.roles.length).map(async (start) => {
        const [before, after] = await Promise.all(
          [earlier, later].map((prompt) => attempt(windowOf(prompt, start, tools !== undefined))),
        )
        return joins(wholeBefore, before, after, whole) && joins(whole, after, before, wholeBefore)
      })
    })
    if ((await Promise.all(verdicts)).includes(false)) return false
  }
  return true
}

/** Does in text what `rendered.rs` does in ids. Undefined is a refusal. */
function joins(
  from: string | undefined,
  before: string | undefined,
  after: string | undefined,
  to: string | undefined,
): boolean {
  if (from === undefined || before === undefined || after === undefined) return true
  let cut = 0
  while (cut < before.length && before[cut] === after[cut]) cut++
  const [removed, added] = [before.slice(cut), after.slice(cut)]
  if (added.includes(native.STAND_IN) || !from.endsWith(removed)) return true
  return from.slice(0, from.length - removed.length) + added === to
}
