import type { Comparison } from '../misses/compare.ts'
import type { Diagnosis } from '../misses/diagnose.ts'
import { toolName } from '../misses/sections.ts'
import { objectSpans, replaceSpans } from '../misses/volatile.ts'
import type { Conversation, Part, SettingName } from '../prompt/conversation.ts'
import { canonicalJson } from '../prompt/json.ts'
import type { Section } from '../prompt/prompt.ts'
import { moveSentences, moveSpans } from './moves.ts'
import { mapParts, type Remedy } from './remedy.ts'
import { entryOf } from './tally.ts'

const MAX_TOOLS = 512

/** Undefined where a fix cannot be made from the log: another model, or a history that was never sent. */
export function remedyFor({ miss, differences: [difference] }: Diagnosis, { after }: Comparison): Remedy | undefined {
  const kind = difference && after.prompt.parts[difference.part]?.kind
  switch (miss.cause) {
    case 'timestamp':
    case 'identifier':
      return kind === 'text' || kind === 'tool' ? moveSpans(miss.cause) : undefined
    case 'system_changed':
      return moveSentences()
    case 'key_order':
      return { rewrite: (conversation) => mapParts(conversation, difference?.section as Section, sortKeys) }
    case 'tools_reordered':
      return { rewrite: (conversation) => withTools(conversation, conversation.tools) }
    case 'tools_changed':
      return sameTools()
    case 'setting_changed':
      return difference?.detail === 'images' ? undefined : sameSetting(difference?.detail as SettingName)
    case 'below_minimum':
      return after.breakpoints.length > 0 && after.plan.promptTokens >= after.shortest ? { markers: 'mark' } : undefined
    case 'no_marker':
    case 'marker_on_varying_part':
      return { markers: 'mark' }
    case 'beyond_lookback':
      return { markers: 'bridge' }
    case 'expired':
      return { markers: 'lengthen' }
    default:
      return undefined
  }
}

function sortKeys(part: Part): Part {
  const sorted = (text: string): string => replaceSpans(text, objectSpans(text), (json) => canonicalJson(json) ?? json)
  if (part.kind === 'tool') return { ...part, schema: sorted(part.schema) }
  if (part.kind === 'tool_call') return { ...part, arguments: sorted(part.arguments) }
  if (part.kind === 'other') return { ...part, json: sorted(part.json) }
  return part.kind === 'text' || part.kind === 'tool_result' ? { ...part, text: sorted(part.text) } : part
}

/** In order of name. A marker among them goes on the last. */
function withTools(conversation: Conversation, unsorted: Conversation['tools']): Conversation {
  const marker = conversation.tools.findLast((tool) => tool.marker)?.marker
  const tools = unsorted
    .toSorted((a, b) => (toolName(a) < toolName(b) ? -1 : 1))
    .map((tool, at) => ({ ...tool, marker: at === unsorted.length - 1 ? marker : undefined }))
  return { ...conversation, tools }
}

/** Every tool that was ever offered, as it was first defined. */
function sameTools(): Remedy {
  const tools = new Map<string, Conversation['tools'][number]>()
  return {
    learn(_, { before, after }) {
      for (const tool of [...before.conversation.tools, ...after.conversation.tools]) {
        if (tools.size < MAX_TOOLS) entryOf(tools, toolName(tool), () => tool)
      }
    },
    rewrite: (conversation) =>
      withTools(conversation, [...tools.values(), ...conversation.tools.filter((tool) => !tools.has(toolName(tool)))]),
  }
}

/** A setting takes no tokens, so leaving it out of every request is as good as giving each the same. */
function sameSetting(name: SettingName): Remedy {
  return {
    rewrite: (conversation) =>
      conversation.settings[name]
        ? { ...conversation, settings: { ...conversation.settings, [name]: undefined } }
        : conversation,
  }
}
