import type { RequestBody } from '../json/body.ts'
import { MAX_PARTS, tooManyMedia, tooManyParts } from '../json/limits.ts'
import { invalid, type Path } from '../json/path.ts'
import { isObject, type JsonObject, jsonObject, stringify } from '../json/values.ts'
import type {
  Conversation,
  Endpoint,
  Marker,
  MediaKind,
  MediaSource,
  OtherPart,
  Part,
  Role,
  Setting,
  SettingName,
  SummarySeal,
  ToolPart,
} from '../prompt/conversation.ts'
import { isMedia } from '../prompt/conversation.ts'
import { extend } from '../prompt/extend.ts'
import { engineCallId } from './call-ids.ts'
import { toolChoice } from './engine-fields.ts'
import { asObject, listAt, optionalObjectAt, stringAt } from './fields.ts'
import { THINKING_SWITCHES, templateKwargs } from './template-settings.ts'

const MAX_NAME_LENGTH = 64
const NO_PATH: Path = []
const ATTRIBUTION_LINE = /^x-anthropic-billing-header:.*[\r\n]*/

/** Reads one content block of an endpoint's format into the reader. */
export type BlockReader = (reader: Reader, role: Role, block: JsonObject, path: Path) => void

type ItemReader = (reader: Reader, item: JsonObject, path: Path) => void

/** What an earlier turn of the conversation made of the members that this request repeats. */
export interface AlreadyRead {
  readonly tools: Conversation['tools'] | undefined
  /** How many of the list's first items, with their parts and the settings that they gave. */
  readonly items: number
  readonly parts: readonly Part[]
  readonly settings: Conversation['settings']
}

export interface ReadOptions {
  readonly known?: AlreadyRead | undefined
  readonly seal?: SummarySeal | undefined
  /** The most images, sounds and files that a request may hold. */
  readonly maxMedia?: number | undefined
}

/** Collects the parts that an endpoint finds in a request, and applies the rules that all three share. */
export class Reader {
  readonly body: RequestBody
  readonly seal: SummarySeal | undefined
  readonly #readBlock: BlockReader
  readonly #history: OtherPart[] = []
  readonly #known: AlreadyRead | undefined
  readonly #tools: (ToolPart | OtherPart)[]
  #toolsByName: Map<string, ToolPart> | undefined
  readonly #maxMedia: number
  #media = 0
  /** How many tools the items define or load. */
  #itemTools = 0
  /** System and messages together: `finish` parts them. */
  #parts: Part[] = []
  /** Where the parts of the list's items begin. */
  #firstListed = Infinity
  #settings: Partial<Record<SettingName, Setting>> = {}

  constructor(body: RequestBody, readBlock: BlockReader, { known, seal, maxMedia = Infinity }: ReadOptions) {
    this.#maxMedia = maxMedia
    this.seal = seal
    this.#known = known
    this.#tools = known?.tools?.slice() ?? []
    this.body = body
    this.#readBlock = readBlock
  }

  get partCount(): number {
    return this.#parts.length
  }

  add(part: Part): void {
    if (part.kind === 'other' && part.tools) this.#itemTools += part.tools.length
    this.#checkRoom(part)
    this.#parts.push(part)
  }

  addTool(tool: ToolPart | OtherPart, sent: JsonObject): void {
    this.#checkRoom(tool)
    const marker = markerOf(sent, tool.path)
    if (marker) tool.marker = marker
    this.#tools.push(tool)
  }

  toolNamed(name: string): ToolPart | undefined {
    this.#toolsByName ??= new Map(this.#tools.flatMap((tool) => (tool.kind === 'tool' ? [[tool.name, tool]] : [])))
    return this.#toolsByName.get(name)
  }

  #checkRoom({ path }: Part): void {
    if (this.#parts.length + this.#tools.length + this.#itemTools >= MAX_PARTS) throw tooManyParts(String(path[0]))
  }

  text(role: Role, text: string, path: Path): void {
    if (text !== '') this.add({ kind: 'text', role, text, path })
  }

  reasoning(text: string, payload: string, path: Path): void {
    if (text !== '' || payload !== '') this.add({ kind: 'reasoning', role: 'assistant', text, payload, path })
  }

  /** `sent` is JSON text, or the value itself. */
  toolCall(id: string, name: string, sent: unknown, path: Path, sentAt: Path): void {
    const text = typeof sent === 'string' ? sent : sent == null ? '' : this.body.json(sent, [...path, ...sentAt])
    this.add({ kind: 'tool_call', role: 'assistant', id: engineCallId(id), name, arguments: text || '{}', path })
  }

  /** Reads `owner[key]` as the result's content, where a string equals one text block. */
  toolResult(id: string, owner: JsonObject, key: string, path: Path): void {
    const callId = engineCallId(id)
    const content = owner[key]
    if (typeof content === 'string') {
      this.add({ kind: 'tool_result', role: 'tool', callId, text: content, path })
      return
    }
    const start = this.#parts.length
    this.content('tool', owner, key, path)
    const blocks = this.#parts.splice(start)
    const opening = blocks[0]?.kind === 'text' ? blocks[0] : undefined
    const result: Part = { kind: 'tool_result', role: 'tool', callId, text: opening?.text ?? '', path }
    if (opening?.marker) result.marker = opening.marker
    this.add(result)
    for (const block of opening ? blocks.slice(1) : blocks) this.add(extend(block, { nested: true }))
  }

  media(kind: MediaKind, role: Role, source: MediaSource, block: JsonObject, path: Path): void {
    if (this.#media++ === 0) this.#media += this.#known?.parts.filter(isMedia).length ?? 0
    if (this.#media > this.#maxMedia) throw tooManyMedia(String(path[0]), this.#maxMedia)
    if (kind === 'image') this.turnOn('images', path)
    const { detail } = isObject(block.image_url) ? block.image_url : block
    this.add({ kind, role, source, detail: detail === 'low' || detail === 'high' ? detail : undefined, path })
  }

  other(role: Role, value: JsonObject, path: Path): OtherPart {
    const type = typeof value.type === 'string' ? value.type : 'untyped'
    // An MCP server's credentials never reach the model, so a rotated token is no change of prompt.
    const { authorization, authorization_token, headers, ...shown } = value
    const secretive = (type === 'mcp' || path[0] === 'mcp_servers') && (authorization ?? authorization_token ?? headers)
    return { kind: 'other', role, type, json: secretive ? stringify(shown) : this.body.json(value, path), path }
  }

  /** An effort among the items, which holds from there on. */
  effort(sent: unknown, path: Path): void {
    if (sent == null) return
    const effort = { json: stringify(sent), path }
    this.add({
      kind: 'other',
      role: 'system',
      type: 'effort',
      json: `{"effort":${effort.json}}`,
      path,
      standIn: '',
      effort,
    })
  }

  /** Reads `owner[key]`: a string, a list of blocks, or nothing. */
  content(role: Role, owner: JsonObject, key: string, path: Path): void {
    const content = owner[key]
    if (typeof content === 'string') this.text(role, content, childOf(path, key))
    else if (Array.isArray(content)) {
      for (let index = 0; index < content.length; index++) {
        const blockPath = path.length === 2 ? [path[0] as string, path[1] as number, key, index] : [...path, key, index]
        const block = asObject(content[index], blockPath)
        const start = this.#parts.length
        this.#readBlock(this, role, block, blockPath)
        this.mark(block, blockPath, start)
        for (let next = start + 1; next < this.#parts.length; next++) {
          if (this.#parts[next]?.role === role) (this.#parts[next] as Part).nested = true
        }
      }
    } else if (content != null) throw invalid([...path, key], 'must be a string or an array of blocks')
  }

  /** Puts the marker of a block or message on the last part that it gave, from `start` on. */
  mark(sent: JsonObject, path: Path, start: number): void {
    const marker = markerOf(sent, path)
    if (marker && this.#parts.length > start) (this.#parts.at(-1) as Part).marker = marker
  }

  /** Ends a message whose parts began at `start`. */
  endMessage(role: Role, message: JsonObject, path: Path, start: number): void {
    if (this.#parts.length === start) this.add({ kind: 'text', role, text: '', path })
    else this.mark(message, path, start)
  }

  /** Calls `read` with each object in the request's list `key`. */
  each(key: string, read: ItemReader, from = 0, skipped = 0): void {
    if (key === 'tools' && this.#known?.tools) return
    const items = listAt(this.body.value, key, NO_PATH)
    for (let index = from; index - skipped < items.length; index++) {
      const path = [key, index]
      read(this, asObject(items[index - skipped], path), path)
    }
  }

  /** `each` for the list that grows from turn to turn, from its first new item on. */
  eachItem(key: string, read: ItemReader): void {
    const known = this.#known
    this.#firstListed = this.#parts.length
    if (known) {
      this.#parts = this.#parts.concat(known.parts)
      this.#settings = { ...known.settings, ...this.#settings }
      if (this.#parts.length + this.#tools.length > MAX_PARTS) throw tooManyParts(key)
    }
    this.each(key, read, known?.items, this.body.skipped)
  }

  /** A setting that any block may turn on. It stands at the first that does. */
  turnOn(name: 'images' | 'citations', path: Path): void {
    this.#settings[name] ??= { json: 'true', path }
  }

  /** Keeps a field that points to history held elsewhere. */
  history(key: string): void {
    const value = this.body.value[key]
    if (value == null) return
    const json = `{"${key}":${this.body.json(value, [key])}}`
    this.#history.push({ kind: 'other', role: 'system', type: key, json, path: [key] })
  }

  setting(name: SettingName, value: unknown, path: Path): void {
    if (value == null) return
    this.#settings[name] = { json: this.body.json(value, path), path }
  }

  /** `auto` is what no choice means, and a named tool is spelled alike on every endpoint. */
  toolChoice(key: string): void {
    const sent = this.body.value[key]
    const named = isObject(sent) ? (isObject(sent.function) ? sent.function : sent).name : undefined
    const mode = isObject(sent) ? sent.type : sent
    if (typeof named === 'string') this.setting('toolChoice', { name: named }, [key])
    else if (mode !== 'auto') this.setting('toolChoice', mode === 'any' ? 'required' : mode, [key])
    if (sent == null || mode === 'auto') return
    try {
      const json = toolChoice({ body: this.body, tools: this.#tools, system: [], messages: this.#parts }, key)
      if (json !== undefined && json !== '"auto"') this.#settings.engineToolChoice = { json, path: [key] }
    } catch {
      // No engine can be given this choice, but the caller may forward the request itself.
      this.setting('engineToolChoice', sent, [key])
    }
  }

  /** The switch for thinking is a setting of its own, since a policy may place it later than the other variables. */
  #kwargsAsSettings(kwargs: Readonly<Record<string, string>>): void {
    const sentAsKwargs = (names: string[]): boolean =>
      names.some((name) => name in Object(this.body.value.chat_template_kwargs))
    for (const setting of ['templateKwargs', 'thinkingSwitch'] as const) {
      const names = Object.keys(kwargs).filter(
        (name) => THINKING_SWITCHES.includes(name) === (setting === 'thinkingSwitch'),
      )
      if (names.length === 0) continue
      const key = sentAsKwargs(names)
        ? 'chat_template_kwargs'
        : this.body.value.thinking == null
          ? 'reasoning'
          : 'thinking'
      this.#settings[setting] = {
        json: jsonObject(Object.fromEntries(names.map((name) => [name, kwargs[name]]))),
        path: [key],
      }
    }
  }

  finish(endpoint: Endpoint): Conversation {
    const request = this.body.value
    optionalObjectAt(request, 'chat_template_kwargs', [])
    const kwargs = templateKwargs(endpoint, this.body)
    if (kwargs) this.#kwargsAsSettings(kwargs)
    this.setting('thinking', request.thinking, ['thinking'])
    this.setting('cacheKey', request.prompt_cache_key, ['prompt_cache_key'])

    let opening = 0
    while (this.#parts[opening]?.role === 'system') opening++
    const options = request.prompt_cache_options
    return {
      endpoint,
      model: stringAt(request, 'model', []),
      body: this.body,
      history: this.#history,
      system: withoutAttribution(this.#parts.slice(0, opening)),
      openingItems: this.#parts.slice(this.#firstListed, opening),
      tools: this.#known?.tools?.length === this.#tools.length ? this.#known.tools : this.#tools,
      messages: this.#parts.slice(opening),
      templateKwargs: kwargs,
      settings: this.#settings,
      marker: markerOf(request, []),
      markerOptions: options == null ? undefined : { value: options, path: ['prompt_cache_options'] },
      seal: this.seal,
    }
  }
}

/** A message's path has two steps, and a literal is several times quicker than a spread. */
function childOf(path: Path, key: string): Path {
  return path.length === 2 ? [path[0] as string, path[1] as number, key] : [...path, key]
}

function markerOf(sent: JsonObject, path: Path): Marker | undefined {
  const key = sent.cache_control == null ? 'prompt_cache_breakpoint' : 'cache_control'
  const value = sent[key]
  if (value == null) return undefined
  // Only what a policy reads is kept, and copied, since a part outlasts the caller's object.
  const kept = isObject(value) && { type: nameIn(value.type), mode: nameIn(value.mode), ttl: nameIn(value.ttl) }
  return { value: kept, path: [...path, key] }
}

/** Anything but a short string is as wrong as any other. */
function nameIn(value: unknown): string | false | undefined {
  return value == null ? undefined : typeof value === 'string' && value.length <= MAX_NAME_LENGTH && value
}

/** Only the line goes: a proxy may have joined the real system prompt to it. */
function withoutAttribution(system: Part[]): Part[] {
  const first = system[0]
  if (first?.kind !== 'text' || !ATTRIBUTION_LINE.test(first.text)) return system
  // A copy, since a slice would keep the line alive.
  const text = structuredClone(first.text.replace(ATTRIBUTION_LINE, ''))
  return text === '' ? system.slice(1) : system.with(0, { ...first, text })
}

export function roleOf(message: JsonObject, path: Path): Role {
  const { role } = message
  if (role === 'user' || role === 'assistant' || role === 'system') return role
  if (role === 'developer') return 'system'
  throw invalid([...path, 'role'], typeof role === 'string' ? 'is not a role of this endpoint' : 'must be a string')
}

export function requireMessages(request: JsonObject): void {
  if (listAt(request, 'messages', []).length === 0)
    throw invalid(['messages'], 'must be an array of one or more messages')
}
