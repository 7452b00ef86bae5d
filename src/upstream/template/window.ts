// A window is a conversation's last messages, behind a few stand-ins for all that came before. A template that would
// rewrite the history rewrites the stand-ins, which is seen.
import { native } from '../../native/index.ts'
import type { EnginePrompt } from '../request/engine-prompt.ts'
import { sampleCall, samplePrompt, sampleTool, says } from '../request/samples.ts'

/** The messages and tools of a template's request, as `requestChunks` takes them. */
export type Window = readonly [messages: Buffer[], tools: Buffer[]]

const MAX_STAND_INS = 16

/** By the letters of `EnginePrompt.roles`. Each assistant has reasoning, which is what templates most often rewrite. */
let standIns: { system: Buffer; tools: Buffer; messages: Record<string, Buffer> } | undefined

function makeStandIns(): NonNullable<typeof standIns> {
  const text = native.STAND_IN
  const call = { ...sampleCall(text, 0), function: { name: text, arguments: '{}' } }
  const answer = { ...says('assistant', text), reasoning_content: text }
  const bytes = (message: object): Buffer => {
    const { messages, ends } = samplePrompt([says('user', text), message])
    return Buffer.concat(messages.from(ends[0] as number))
  }
  const { system, tools } = samplePrompt([says('system', text)], [sampleTool(text, {})])
  const messages = {
    s: bytes(says('system', text)),
    u: bytes(says('user', text)),
    a: bytes(answer),
    c: bytes({ ...answer, content: '', tool_calls: [call] }),
    t: bytes({ ...says('tool', text), tool_call_id: call.id }),
  }
  return { system, tools, messages }
}

/** The roles of the stand-ins: those since the last answer without their repeats, after a short first exchange. */
function abbreviate(hidden: string): string {
  const answer = hidden.lastIndexOf('a')
  const opening = answer < 0 ? '' : hidden.lastIndexOf('t', answer) < 0 ? 'u' : 'uct'
  const open = hidden.slice(Math.max(0, answer)).replace(/(?:ct+)+/g, 'ct')
  return opening + (open.length > MAX_STAND_INS / 2 ? open.replace(/(.{1,4}?)\1{2,}/g, '$1$1') : open)
}

/** Where to try a window, for two prompts whose first `kept` messages are equal: at what is new, then at its turn. */
export function windowStarts({ roles }: EnginePrompt, earlier: EnginePrompt, kept: number): number[] {
  let start = kept
  // A result may be rendered with its call.
  while (roles[start] === 't' || earlier.roles[start] === 't' || roles[start - 1] === 'c') start--
  return roles[0] === 'u' ? [start, roles.lastIndexOf('u', start - 1)].filter((first) => first > 0) : []
}

/** The prompt from message `start` on. `system` stands for its system message, if that cannot be left out. */
export function windowOf(prompt: EnginePrompt, start: number, hasTools: boolean, system?: Buffer): Window | undefined {
  standIns ??= makeStandIns()
  const roles = abbreviate(prompt.roles.slice(0, start))
  if (roles.length > MAX_STAND_INS) return undefined
  const messages = prompt.system.length > 0 ? [system ?? standIns.system] : []
  for (const role of roles) messages.push(standIns.messages[role] as Buffer)
  messages.push(...prompt.messages.from(prompt.ends[start - 1] as number))
  return [messages, hasTools ? [standIns.tools] : []]
}
