import { isObject, type JsonObject } from '../../json/values.ts'
import type { Difference } from '../../misses/difference.ts'
import type { SeenPair } from '../../misses/seen.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import type { Draft } from './draft.ts'
import { replaceKeepingMarkers } from './orders.ts'
import type { Remedy } from './remedy.ts'

const MAX_TOOLS = 512

const nameOf = (tool: JsonObject): string => String((isObject(tool.function) ? tool.function : tool).name ?? tool.type)
const toolsOf = ({ tools }: JsonObject): JsonObject[] => (Array.isArray(tools) ? tools : [])

function sendTools({ request }: Draft, added: readonly JsonObject[]): void {
  const tools = toolsOf(request)
  const all = [...tools, ...added].sort((a, b) => (nameOf(a) < nameOf(b) ? -1 : 1))
  replaceKeepingMarkers(tools, all)
  if (tools.length > 0) request.tools = tools
}

export function sortTools(): Remedy {
  return { apply: (draft) => sendTools(draft, []), describe: () => 'Sort the tools by name.', changesPrompt: true }
}

/** Gives each request the tools that it lacks of all that were ever offered. */
export function sameTools(first: Conversation): Remedy {
  const known = new Map<string, JsonObject>()
  return {
    learn(_, { before, after }) {
      for (const { endpoint, body } of [before.conversation, after.conversation]) {
        if (endpoint !== first.endpoint) continue
        for (const { cache_control, prompt_cache_breakpoint, ...tool } of toolsOf(body.value)) {
          if (known.size < MAX_TOOLS && !known.has(nameOf(tool))) known.set(nameOf(tool), tool)
        }
      }
    },
    apply(draft) {
      const sent = new Set(toolsOf(draft.request).map(nameOf))
      const lacking = [...known].filter(([name]) => !sent.has(name)).map(([, tool]) => structuredClone(tool))
      if (draft.endpoint === first.endpoint) sendTools(draft, lacking)
    },
    describe: () => `Send all ${known.size} tools in every request, sorted by name.`,
    changesPrompt: true,
  }
}

/** Gives each request the value that the earlier one had. */
export function sameSetting({ path: [key = ''] }: Difference, { before }: SeenPair): Remedy {
  const { endpoint, body } = before.conversation
  const value = body.value[key]
  return {
    apply(draft) {
      if (draft.endpoint !== endpoint) return
      if (value === undefined) delete draft.request[key]
      else draft.request[key] = value
    },
    describe: () =>
      value === undefined ? `Leave ${key} out of every request.` : `Send the same ${key} in every request.`,
    changesPrompt: true,
  }
}
