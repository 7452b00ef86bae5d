// The items in which Responses holds the calls and results of `shell`, `local_shell`, `apply_patch` and `tool_search`.

import type { Path } from '../../json/path.ts'
import { isObject, type JsonObject, stringify } from '../../json/values.ts'
import type { BuiltinTool } from '../../prompt/conversation.ts'
import { PATCH_OPERATIONS } from '../client-tools.ts'
import { asObject, listAt, objectAt, stringAt, textAt } from '../fields.ts'
import type { Reader } from '../reader.ts'
import { parseJson } from '../reply.ts'

const textOf = (value: unknown): string => (typeof value === 'string' ? value : '')
const countOf = (value: unknown): unknown => (Number.isSafeInteger(value) ? value : null)
const textsOf = (value: unknown): string[] => (Array.isArray(value) ? value.map(String) : [])

/** The members of a call's item. They keep their types whatever the model wrote, so that the client can answer it. */
export function builtinCall(tool: BuiltinTool, sentArguments: string): JsonObject {
  const parsed = parseJson(sentArguments)
  const sent = isObject(parsed) ? parsed : {}
  const timeout_ms = countOf(sent.timeout_ms)
  switch (tool) {
    case 'shell': {
      const commands = typeof sent.commands === 'string' ? [sent.commands] : textsOf(sent.commands)
      return { action: { commands, timeout_ms, max_output_length: countOf(sent.max_output_length) }, environment: null }
    }
    case 'local_shell': {
      const command = typeof sent.command === 'string' ? ['bash', '-lc', sent.command] : textsOf(sent.command)
      const working_directory = textOf(sent.working_directory) || null
      return { action: { type: 'exec', command, env: {}, timeout_ms, working_directory } }
    }
    case 'apply_patch': {
      const type = PATCH_OPERATIONS.find((name) => name === sent.type) ?? 'update_file'
      return {
        operation: { type, path: textOf(sent.path), ...(type !== 'delete_file' && { diff: textOf(sent.diff) }) },
      }
    }
    case 'tool_search':
      return { execution: 'client', arguments: sent }
  }
}

/** Reads a call of such a tool as the function call that the engine made. */
export function readBuiltinCall(reader: Reader, tool: BuiltinTool, item: JsonObject, path: Path): void {
  const id = stringAt(item, 'call_id', path)
  if (tool === 'tool_search') reader.toolCall(id, tool, item.arguments, path, ['arguments'])
  else {
    const members = Object.entries(objectAt(item, tool === 'apply_patch' ? 'operation' : 'action', path))
    const isAdded = ([key, value]: [string, unknown]): boolean =>
      value === null || (tool === 'local_shell' && (key === 'type' || (key === 'env' && stringify(value) === '{}')))
    reader.toolCall(id, tool, stringify(Object.fromEntries(members.filter((member) => !isAdded(member)))), path, [])
  }
}

/** The text of a result of `shell`, `local_shell` or `apply_patch`. */
export function builtinOutput(tool: BuiltinTool, item: JsonObject, path: Path): string {
  if (tool === 'apply_patch')
    return [textAt(item, 'status', path), textAt(item, 'output', path)].filter(Boolean).join(': ')
  if (tool === 'local_shell' || typeof item.output === 'string') return textAt(item, 'output', path)
  const results = listAt(item, 'output', path).map((value, index) => {
    const at = [...path, 'output', index]
    const result = asObject(value, at)
    const { type, exit_code: code } = objectAt(result, 'outcome', at)
    const stderr = textAt(result, 'stderr', at)
    const ending = type === 'timeout' ? 'Timed out' : `Exit code: ${stringify(code ?? null)}`
    return [textAt(result, 'stdout', at), stderr && `stderr: ${stderr}`, ending].filter(Boolean).join('\n')
  })
  return results.join('\n\n')
}
