/**
 * How a system message after the first turn reaches the engine: as it is, as a user turn (where the template would
 * move, drop or refuse it), or joined to the user turn beside it (where the template wants roles to alternate).
 */
export type LaterSystem = 'system' | 'user' | 'joined'

/** What a model and its engine can be given. */
export interface EngineRules {
  readonly laterSystem: LaterSystem
  /** What the model reads beside text. If omitted, images and audio are sent. */
  readonly modalities?: readonly string[] | undefined
  /** Where a tool goes that is loaded in mid-conversation. If omitted, after the other tools. */
  readonly loadedTools?: 'tools' | 'history' | undefined
  /** False where a tool can only be forced by sending no other. */
  readonly forcesByName?: boolean | undefined
}
