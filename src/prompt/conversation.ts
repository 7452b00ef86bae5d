import type { RequestBody } from '../json/body.ts'
import type { Path } from '../json/path.ts'

export const ENDPOINTS = ['chat', 'responses', 'messages'] as const
export type Endpoint = (typeof ENDPOINTS)[number]

export type Role = 'system' | 'user' | 'assistant' | 'tool'

/** A request to cache up to here. It is kept as sent, since most policies ignore it and must not refuse it. */
export interface Marker {
  readonly value: unknown
  readonly path: Path
}

interface Placed {
  readonly role: Role
  /** The block, item or string as sent. Its first two steps tell one message from the next. */
  readonly path: Path
  marker?: Marker
  /** Set where the part continues the block of the part before it, as an image within a tool result does. */
  nested?: true
  /** Set in an engine's prompt on each part of a message but its first. */
  readonly continues?: true
  /** Set where several text blocks were joined into this part. */
  readonly blocks?: readonly Part[]
  /** Set where its content has been let go, once it was tokenized and written for the engine. */
  readonly elided?: true
}

/** Empty text stands for a message with nothing in it. */
export interface TextPart extends Placed {
  readonly kind: 'text'
  readonly text: string
}

export interface ReasoningPart extends Placed {
  readonly kind: 'reasoning'
  readonly text: string
  /** The encrypted payload or signature, which stands in for missing text. */
  readonly payload: string
}

/** Tools of Responses that the client runs, and whose calls are items of their own types. */
export type BuiltinTool = 'shell' | 'local_shell' | 'apply_patch' | 'tool_search'

export interface ToolPart extends Placed {
  readonly kind: 'tool'
  /** The name that an engine sees: with its namespace, if it has one. */
  readonly name: string
  readonly description: string
  /** JSON, in the caller's key order. */
  readonly schema: string
  readonly strict: boolean
  /** Takes free text, which an engine sees as a function's one argument, `input`. */
  readonly custom: boolean
  readonly namespace?: { readonly name: string; readonly tool: string }
  /** Sent with `defer_loading`: the model is shown it only once a search has loaded it. */
  readonly deferred?: true
  readonly builtin?: BuiltinTool
}

export interface ToolCallPart extends Placed {
  readonly kind: 'tool_call'
  readonly id: string
  readonly name: string
  /** As sent: usually JSON. */
  readonly arguments: string
}

/** Holds the result's first text. Its further blocks follow as nested parts with the role `tool`. */
export interface ToolResultPart extends Placed {
  readonly kind: 'tool_result'
  readonly callId: string
  readonly text: string
}

export type MediaKind = 'image' | 'audio' | 'file'

export type MediaSource =
  | { readonly type: 'base64'; readonly mediaType: string; readonly data: string }
  | { readonly type: 'url' | 'id'; readonly data: string }

export interface MediaPart extends Placed {
  readonly kind: MediaKind
  readonly source: MediaSource
  /** How closely an image is to be looked at, where that is not left to the model. */
  readonly detail: 'low' | 'high' | undefined
}

/** Any block, item or tool that has no rule of its own. */
export interface OtherPart extends Placed {
  readonly kind: 'other'
  readonly type: string
  readonly json: string
  /** The text that an engine is sent in its place, which may be none. If omitted, it cannot be forwarded. */
  readonly standIn?: string
  /** The tools that it adds or loads. */
  readonly tools?: readonly (ToolPart | OtherPart)[]
  /** The effort that holds from here on. */
  readonly effort?: Setting
}

export type Part = TextPart | ReasoningPart | ToolPart | ToolCallPart | ToolResultPart | MediaPart | OtherPart

export const SETTING_NAMES = [
  // As the engine gets them.
  'templateKwargs',
  'thinkingSwitch',
  'engineToolChoice',
  'engineFields',
  'effort',
  // As they were sent.
  'thinking',
  'toolChoice',
  'outputFormat',
  'speed',
  'citations',
  'images',
  'webSearch',
  'cacheKey',
] as const
export type SettingName = (typeof SETTING_NAMES)[number]

/** Something outside the parts that a policy may count as a change of prompt. */
export interface Setting {
  /** JSON, spelled alike on every endpoint. */
  readonly json: string
  readonly path: Path
}

/** Seals a tenant's summaries for its client to hold, and opens those that it sealed. */
export interface SummarySeal {
  close(summary: string): string
  open(sealed: string): string | undefined
}

/** A request, read once and free of its wire format. */
export interface Conversation {
  readonly endpoint: Endpoint
  readonly model: string
  readonly body: RequestBody
  /** References to history held elsewhere, such as `previous_response_id`. */
  readonly history: readonly OtherPart[]
  readonly system: readonly Part[]
  /** The parts of `system` that were items of the list, as they were sent. */
  readonly openingItems: readonly Part[]
  readonly tools: readonly (ToolPart | OtherPart)[]
  readonly messages: readonly Part[]
  /** The engine's `chat_template_kwargs`, each as JSON. */
  readonly templateKwargs: Readonly<Record<string, string>> | undefined
  readonly settings: Readonly<Partial<Record<SettingName, Setting>>>
  /** The request's own `cache_control`, which marks its last eligible part. */
  readonly marker: Marker | undefined
  /** OpenAI's `prompt_cache_options`. */
  readonly markerOptions: Marker | undefined
  /** Set where the request was read for a tenant. */
  readonly seal?: SummarySeal | undefined
}

export function isMedia(part: { kind: string }): part is MediaPart {
  return part.kind === 'image' || part.kind === 'audio' || part.kind === 'file'
}
