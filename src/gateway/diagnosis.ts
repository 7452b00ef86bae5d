import type { TokenCount } from '../meter/measured.ts'
import type { Model } from '../meter/models.ts'
import type { EngineKind } from '../upstream/profile.ts'
import type { UpstreamOptions } from './settings.ts'

/** One call of an examination. The counts are the engine's, without the tenant's tag. */
export interface Observation {
  readonly ms: number
  readonly input: number | null
  readonly cacheRead: number | null
  readonly ownCount: TokenCount
}

export interface Check {
  readonly name: 'answers' | 'cache' | 'counts' | 'isolation' | 'tokens' | 'blocks'
  readonly ok: boolean
  readonly found: string
  /** The flag or setting that mends a problem. */
  readonly fix?: string | undefined
  /** A setting that is worth changing, though nothing is wrong. */
  readonly advice?: string | undefined
}

type ByKind = Readonly<Record<EngineKind | 'unknown', string>>

const CACHE_FIXES: ByKind = {
  vllm: 'Start vLLM with --enable-prefix-caching.',
  sglang: 'Start SGLang without --disable-radix-cache.',
  'llama.cpp': 'Start llama-server without --no-cache-prompt. A model with a sliding window also needs --swa-full.',
  ollama: 'Keep the model loaded with OLLAMA_KEEP_ALIVE, and give it room for the prompt with OLLAMA_CONTEXT_LENGTH.',
  dynamo: "Turn on its workers' prefix caches, and start its frontend with --router-mode kv.",
  unknown: 'Turn on the engine\'s prefix cache, or set the model\'s `cache` to "none".',
}
const COUNT_FIXES: ByKind = {
  vllm: 'Start vLLM with --enable-prompt-tokens-details.',
  sglang: 'Start SGLang with --enable-cache-report.',
  'llama.cpp': 'Upgrade llama.cpp to a build that reports `timings.cache_n`.',
  ollama: "Upgrade Ollama past 0.33.2. Until then, set the model's `capacityTokens` to the size of its cache.",
  dynamo: "Start its workers so that they report cached tokens, or set the model's `capacityTokens`.",
  unknown:
    "Have it report `prompt_tokens_details.cached_tokens`, or set the model's `capacityTokens` to the size of its cache.",
}
/** The template's own opening may be shared. */
const MAX_SHARED_TOKENS = 32
/** Finer blocks cost the index more than they give. */
const FINE_BLOCK_TOKENS = 64

const BALANCER_FIX =
  'This URL seems to be a load balancer, or an engine that does not report its data-parallel ranks. List each engine behind it in `urls`, so that a conversation returns to the engine that cached it.'

/** Whether a repeat of the `cold` prompt was served from the cache. */
export function reuses({ cacheRead, ms }: Observation, cold: Observation): boolean {
  return cacheRead === null ? ms < cold.ms / 2 : cacheRead > MAX_SHARED_TOKENS
}

/** `repeats` are the `cold` prompt again until it was reused, and `otherTenant` is that prompt from another tenant. */
export function judge(
  { cold, repeats, otherTenant }: { cold: Observation; repeats: readonly Observation[]; otherTenant: Observation },
  { engine, policy }: Pick<Model, 'engine' | 'policy'>,
  upstream: UpstreamOptions,
): Check[] {
  const repeated = repeats.at(-1) as Observation
  const kind = engine.kind ?? 'unknown'
  const counted = repeated.cacheRead !== null || engine.reportsCache === true
  const check = (name: Check['name'], ok: boolean, found: string, fix: string): Check => ({
    name,
    ok,
    found,
    ...(!ok && { fix }),
  })
  const reuse = ({ cacheRead, input, ms }: Observation, whose: string): string =>
    counted
      ? `${whose} reused ${cacheRead ?? 0} of ${input} tokens`
      : `${whose} took ${Math.round(ms)} ms, and the first ${Math.round(cold.ms)} ms`

  const caches = counted
    ? (repeated.cacheRead ?? 0) > MAX_SHARED_TOKENS
    : engine.caches !== false && repeated.ms < cold.ms / 2
  const shared = counted
    ? (otherTenant.cacheRead ?? 0) > MAX_SHARED_TOKENS
    : caches && otherTenant.ms < (cold.ms + repeated.ms) / 2
  const isolationFix = upstream.cacheSalt
    ? 'Take `cacheSalt: true` out of its `upstream`: the engine ignores `cache_salt`.'
    : engine.honoursCacheSalt
      ? 'Set `cacheSalt` to false in its `upstream`, so that a tag in the prompt keeps tenants apart: `cache_salt` does not reach the engine.'
      : 'Start llama-server without --cache-reuse, or give each tenant an engine of its own.'
  const { count, estimated } = cold.ownCount
  const ours = `we count ${count} tokens${estimated ? ', as an estimate,' : ''} and the engine ${cold.input ?? 'none'}`
  const tokensFix = estimated
    ? "Set the model's `tokenizer` to its Hugging Face id or folder, and `chatTemplate` if the engine runs a custom template."
    : "Set the model's `chatTemplate` to the template that the engine runs, and `tokenizer` to the engine's tokenizer."
  // Without counts, one quick answer among several may be chance.
  const isBalanced = counted && caches && repeats.length > 1
  const balancerFix = kind === 'dynamo' ? 'Start its frontend with --router-mode kv.' : BALANCER_FIX
  return [
    isBalanced
      ? check('cache', false, `a prompt had to be sent ${repeats.length + 1} times before it was reused`, balancerFix)
      : check('cache', caches, reuse(repeated, 'a repeated prompt'), CACHE_FIXES[kind]),
    check('counts', counted, `it reports ${counted ? 'its' : 'no'} cached tokens`, COUNT_FIXES[kind]),
    check('isolation', !shared, reuse(otherTenant, "another tenant's same prompt"), isolationFix),
    check('tokens', count === cold.input, ours, tokensFix),
    ...(policy.stores === 'blocks' && caches ? blockAdvice(policy.blockTokens, engine.blockTokens, repeated) : []),
  ]
}

/** Where the engine does not tell its block, a hit that is shorter than ours shows that its own is smaller. */
function blockAdvice(billed: number, own: number | undefined, { cacheRead }: Observation): Check[] {
  if ((own ?? (cacheRead || Infinity)) * 2 > billed) return []
  const theirs = own === undefined ? 'shorter prefixes' : own === 1 ? 'single tokens' : `blocks of ${own} tokens`
  const found = `the engine reuses ${theirs}, and we bill whole blocks of ${billed.toLocaleString('en-US')}`
  const finer = Math.ceil(FINE_BLOCK_TOKENS / (own ?? 1)) * (own ?? 1)
  if (finer >= billed) return []
  const advice = `A prompt shorter than one of our blocks gets no discount. To give it one, set the model's \`cache.blockTokens\` to ${finer}.`
  return [{ name: 'blocks', ok: true, found, advice }]
}
