import type { JsonObject } from '../../json/values.ts'
import type { Difference } from '../../misses/compare/difference.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import type { RequestPair } from '../findings/metered-request.ts'
import type { Fix } from './fix.ts'
import { replaceKeepingMarkers } from './orders.ts'
import type { RequestEdit } from './request-edit.ts'
import { moveDescriptionLines, moveSchemaValues, nameOf, toolsOf } from './tool-values.ts'

const MAX_TOOLS = 512

function sendTools({ request }: RequestEdit, added: readonly JsonObject[]): void {
  const tools = toolsOf(request)
  const all = [...tools, ...added].sort((a, b) => (nameOf(a) < nameOf(b) ? -1 : 1))
  replaceKeepingMarkers(tools, all)
  if (tools.length > 0) request.tools = tools
}

export function sortTools(): Fix {
  return { apply: (edit) => sendTools(edit, []), describe: () => 'Sort the tools by name.', changesPrompt: true }
}

/** Tools can change in three ways at once: in which are sent, in their descriptions and in their schemas. */
export function fixTools(first: RequestPair): Fix {
  const makers = {
    schema: () => moveSchemaValues(first),
    description: () => moveDescriptionLines(first),
    list: () => sameTools(first.before.conversation),
  }
  const fixes = new Map<keyof typeof makers, Fix>()
  const inOrder = (): Fix[] => (['list', 'schema', 'description'] as const).flatMap((kind) => fixes.get(kind) ?? [])
  return {
    learn(diagnosis, pair) {
      for (const { change, texts, part } of diagnosis.differences) {
        const tool = pair.after.prompt.parts[part]
        const kind = !change || tool?.kind !== 'tool' ? 'list' : texts[1] === tool.schema ? 'schema' : 'description'
        if (!fixes.has(kind)) fixes.set(kind, makers[kind]())
      }
      for (const fix of fixes.values()) fix.learn?.(diagnosis, pair)
    },
    apply(edit, shape) {
      for (const fix of inOrder()) fix.apply(edit, shape)
    },
    describe: (shape) =>
      inOrder()
        .map((fix) => fix.describe(shape))
        .join(' '),
    changesPrompt: true,
  }
}

/** Gives each request the tools that it lacks of all that were ever offered. */
function sameTools(first: Conversation): Fix {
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
    apply(edit) {
      const sent = new Set(toolsOf(edit.request).map(nameOf))
      const lacking = [...known].filter(([name]) => !sent.has(name)).map(([, tool]) => structuredClone(tool))
      if (edit.endpoint === first.endpoint) sendTools(edit, lacking)
    },
    describe: () => `Send all ${known.size} tools in every request, sorted by name.`,
    changesPrompt: true,
  }
}

/** Gives each request the value that the earlier one had. */
export function sameSetting({ path: [key = ''] }: Difference, { before }: RequestPair): Fix {
  const { endpoint, body } = before.conversation
  const value = body.value[key]
  return {
    apply(edit) {
      if (edit.endpoint !== endpoint) return
      if (value === undefined) delete edit.request[key]
      else edit.request[key] = value
    },
    describe: () =>
      value === undefined ? `Leave ${key} out of every request.` : `Send the same ${key} in every request.`,
    changesPrompt: true,
  }
}
