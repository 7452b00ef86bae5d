// Tools whose definition is the provider's, but which the client runs. An engine gets each as a function of ours.

import type { Path } from '../json/path.ts'
import { isObject, type JsonObject, stringify } from '../json/values.ts'
import type { BuiltinTool, ToolPart } from '../prompt/conversation.ts'
import { optionalObjectAt, stringAt, textAt } from './fields.ts'
import type { Reader } from './reader.ts'

type Definition = Pick<ToolPart, 'description' | 'schema'>

const text = (description: string): object => ({ type: 'string', description })
const integer = (description: string): object => ({ type: 'integer', description })
const texts = (description: string): object => ({ type: 'array', items: { type: 'string' }, description })
const oneOf = (...names: string[]): object => ({ type: 'string', enum: names })
const define = (description: string, properties: object, ...required: string[]): Definition => ({
  description,
  schema: stringify({ type: 'object', properties, required }),
})

const TIMEOUT = integer('The longest that it may run, in milliseconds.')
export const PATCH_OPERATIONS: readonly string[] = ['create_file', 'update_file', 'delete_file']

const RESPONSES: Record<BuiltinTool, Definition> = {
  shell: define(
    'Runs shell commands in order, and gives the output and exit code of each.',
    { commands: texts('Command lines.'), timeout_ms: TIMEOUT, max_output_length: integer('In characters.') },
    'commands',
  ),
  local_shell: define(
    'Runs a program and gives its output. For shell syntax, run ["bash", "-lc", "…"].',
    { command: texts('The program and its arguments.'), working_directory: text('Where to run.'), timeout_ms: TIMEOUT },
    'command',
  ),
  apply_patch: define(
    'Creates, changes or deletes one file.',
    {
      type: oneOf(...PATCH_OPERATIONS),
      path: text('Relative to the workspace.'),
      diff: text(
        'To create: every line of the file, each after "+". To update: hunks that each open with a line "@@", whose lines ' +
          'start with " " (context), "-" or "+". No file headers or line numbers.',
      ),
    },
    'type',
    'path',
  ),
  tool_search: define('Finds more tools and loads them.', { query: text('What the tool should do.') }, 'query'),
}

const FILE_FIELDS = {
  path: text('The file or folder.'),
  view_range: { type: 'array', items: { type: 'integer' }, description: 'For view: first and last line, from 1.' },
  file_text: text('For create: the whole content.'),
  old_str: text('For str_replace: text that occurs exactly once.'),
  new_str: text('For str_replace: what takes its place.'),
  insert_line: integer('For insert: the line after which to insert, or 0.'),
  insert_text: text('For insert: the text.'),
}
const FILE_COMMANDS = ['view', 'create', 'str_replace', 'insert']
const EDITOR = 'Views, creates and edits text files, and lists folders.'

/** By the tool's `type`. The first that matches holds. */
const MESSAGES: readonly (readonly [RegExp, Definition])[] = [
  [
    /^bash_\d{8}$/,
    define('Runs a command in a bash session that keeps its state between calls.', {
      command: text('The command line.'),
      restart: { type: 'boolean', description: 'True, in place of a command, starts a new session.' },
    }),
  ],
  [
    /^text_editor_(20241022|20250124|20250429)$/,
    define(
      EDITOR,
      {
        command: oneOf(...FILE_COMMANDS),
        ...FILE_FIELDS,
        new_str: text('For str_replace and insert: the new text.'),
        insert_text: undefined,
      },
      'command',
      'path',
    ),
  ],
  [/^text_editor_\d{8}$/, define(EDITOR, { command: oneOf(...FILE_COMMANDS), ...FILE_FIELDS }, 'command', 'path')],
  [
    /^memory_\d{8}$/,
    define(
      'Keeps notes between conversations, as files under /memories. View that folder before you start a task.',
      {
        command: oneOf(...FILE_COMMANDS, 'delete', 'rename'),
        ...FILE_FIELDS,
        old_path: text('For rename.'),
        new_path: text('For rename.'),
      },
      'command',
    ),
  ],
]

export function isBuiltinTool(type: unknown): type is BuiltinTool {
  return typeof type === 'string' && Object.hasOwn(RESPONSES, type)
}

const toolOf = (name: string, definition: Definition, path: Path): ToolPart => ({
  kind: 'tool',
  role: 'system',
  name,
  ...definition,
  strict: false,
  custom: false,
  path,
})

/** Undefined for any other tool, and for a search or a shell that the provider is to run. */
export function responsesClientTool(reader: Reader, tool: JsonObject, path: Path): ToolPart | undefined {
  const { type, environment } = tool
  if (!isBuiltinTool(type) || (isObject(environment) && environment.type !== 'local')) return undefined
  if (type !== 'tool_search') return { ...toolOf(type, RESPONSES[type], path), builtin: type }
  if (tool.execution !== 'client') return undefined
  const parameters = optionalObjectAt(tool, 'parameters', path)
  const description = textAt(tool, 'description', path) || RESPONSES[type].description
  const schema = parameters ? reader.body.json(parameters, [...path, 'parameters']) : RESPONSES[type].schema
  return { ...toolOf(type, { description, schema }, path), builtin: type }
}

/** Their calls and results are those of any other tool. */
export function messagesClientTool(tool: JsonObject, path: Path): ToolPart | undefined {
  const { type } = tool
  const definition = typeof type === 'string' && MESSAGES.find(([pattern]) => pattern.test(type))?.[1]
  return definition ? toolOf(stringAt(tool, 'name', path), definition, path) : undefined
}
