// What each coding agent needs to be told. No key is ever printed: each setting names the variable that holds it.

export const KEY_VARIABLE = 'CACHEMETER_API_KEY'

export interface AgentModel {
  /** Undefined where the gateway serves the agent's own names. */
  readonly name: string | undefined
  readonly contextTokens?: number | undefined
  readonly readsImages?: boolean | undefined
}

interface Agent {
  /** Names such as those that it asks for by default. If omitted, it has to be given one. */
  readonly ownNames?: readonly string[]
  /** Says where the settings go. */
  readonly where: string
  settings(origin: string, model: AgentModel): string
}

const FOR_SHELL = 'Run these lines in the shell that starts'
const KEY = Symbol('key')
const MAX_OUTPUT_TOKENS = 32_000

/** Agents keep this much of the context free for a reply, which by default is all of a small one. */
function outputTokens({ contextTokens }: AgentModel): number | undefined {
  return contextTokens && Math.min(MAX_OUTPUT_TOKENS, Math.ceil(contextTokens / 8))
}

function shellExports(variables: Record<string, string | number | typeof KEY | undefined>): string {
  const quoted = (value: string): string => (/^[\w./:-]+$/.test(value) ? value : `'${value.replaceAll("'", `'\\''`)}'`)
  return Object.entries(variables)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `export ${name}=${value === KEY ? `"$${KEY_VARIABLE}"` : quoted(String(value))}`)
    .join('\n')
}

/** A JSON string or number is a TOML one. */
function tomlLines(values: Record<string, string | number | undefined>): string[] {
  return Object.entries(values).flatMap(([key, value]) =>
    value === undefined ? [] : `${key} = ${JSON.stringify(value)}`,
  )
}

const claudeCode: Agent = {
  ownNames: ['claude-opus-5', 'claude-sonnet-5', 'claude-haiku-5'],
  where: `${FOR_SHELL} claude.`,
  settings: (origin, model) =>
    shellExports({
      ANTHROPIC_BASE_URL: origin,
      ANTHROPIC_AUTH_TOKEN: KEY,
      ANTHROPIC_MODEL: model.name,
      ANTHROPIC_DEFAULT_OPUS_MODEL: model.name,
      ANTHROPIC_DEFAULT_SONNET_MODEL: model.name,
      ANTHROPIC_DEFAULT_HAIKU_MODEL: model.name,
      CLAUDE_CODE_MAX_CONTEXT_TOKENS: model.contextTokens,
      CLAUDE_CODE_AUTO_COMPACT_WINDOW: model.contextTokens,
      CLAUDE_CODE_MAX_OUTPUT_TOKENS: outputTokens(model),
      // Behind a gateway it would otherwise send every tool on every turn.
      ENABLE_TOOL_SEARCH: 'true',
    }),
}

const codex: Agent = {
  ownNames: ['gpt-5.6', 'gpt-6'],
  where: 'Put this in ~/.codex/config.toml, with its first lines above any [table].',
  settings: (origin, { name, contextTokens }) =>
    [
      ...tomlLines({
        model: name,
        model_provider: 'cachemeter',
        model_context_window: contextTokens,
        web_search: 'disabled',
      }),
      '',
      '[model_providers.cachemeter]',
      ...tomlLines({ name: 'cachemeter', base_url: `${origin}/v1`, env_key: KEY_VARIABLE, wire_api: 'responses' }),
    ].join('\n'),
}

const openCode: Agent = {
  where: 'Save this as opencode.json in your project, or in ~/.config/opencode.',
  settings(origin, model) {
    const { name = '', contextTokens: context, readsImages } = model
    const described = {
      name,
      limit: context && { context, output: outputTokens(model) },
      modalities: readsImages ? { input: ['text', 'image'], output: ['text'] } : undefined,
    }
    const cachemeter = {
      npm: '@ai-sdk/openai-compatible',
      name: 'cachemeter',
      options: { baseURL: `${origin}/v1`, apiKey: `{env:${KEY_VARIABLE}}` },
      models: { [name]: described },
    }
    return JSON.stringify({ model: `cachemeter/${name}`, provider: { cachemeter } }, null, 2)
  },
}

const qwenCode: Agent = {
  where: 'Save this as .qwen/settings.json in your project or your home folder.',
  settings(origin, model) {
    const { name, contextTokens, readsImages } = model
    const generationConfig = {
      contextWindowSize: contextTokens,
      samplingParams: contextTokens && { max_tokens: outputTokens(model) },
      modalities: readsImages === undefined ? undefined : { image: readsImages },
    }
    const openai = [{ id: name, baseUrl: `${origin}/v1`, envKey: KEY_VARIABLE, generationConfig }]
    return JSON.stringify(
      { security: { auth: { selectedType: 'openai' } }, model: { name }, modelProviders: { openai } },
      null,
      2,
    )
  },
}

export type AgentName = 'claude-code' | 'codex' | 'opencode' | 'qwen-code'
export const AGENTS: Record<AgentName, Agent> = {
  'claude-code': claudeCode,
  codex,
  opencode: openCode,
  'qwen-code': qwenCode,
}
