import { unsupported } from '../../json/path.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import { countField, type EngineFields, flagAt, toolChoice } from '../engine-fields.ts'
import { listAt, optionalObjectAt } from '../fields.ts'

/** Written from the conversation, or in another spelling. */
const REWRITTEN = `model messages tools functions function_call tool_choice parallel_tool_calls stream stream_options
  chat_template_kwargs reasoning_effort max_completion_tokens include_reasoning`

/** They replace the template or the prompt, so that the engine would see something that was not metered. */
const PROMPT = `chat_template chat_template_content_format prompt input_ids input_embeds prompt_embeds prompt_token_ids
  system template raw truncate_prompt_tokens truncation_side add_special_tokens lora lora_path lora_request mm_payload`

/** They steer the engine's cache or scheduling, which all tenants share, or ask for its cache counts. */
const ENGINE = `cache_salt extra_key cache_prompt cache_control id_slot slot_id n_keep n_discard n_cache_reuse keep_alive
  options num_ctx prompt_cache_key prompt_cache_options prompt_cache_retention skip_reading_prefix_cache priority
  service_tier request_id rid session_id session_params kv_transfer_params ec_transfer_params disaggregated_params
  vllm_xargs nvext custom_logit_processor logits_processors bootstrap_host bootstrap_port bootstrap_room
  data_parallel_rank routed_dp_rank disagg_prefill_dp_rank routing_key return_progress timings_per_token verbose
  response_fields return_cached_tokens_details`

const LEFT_OUT = new Set(`${REWRITTEN} ${PROMPT} ${ENGINE}`.split(/\s+/))

/** Ollama reads keys without regard to case, so `Messages` would replace `messages` there. */
const FIELD_NAME = /^[a-z][a-z0-9_]*$/

/** llama.cpp takes its own name for `n` first. */
const CHOICE_COUNTS = ['n_cmpl', 'n']

/** A Chat request keeps the fields that are not known to be unsafe, since engines have many of their own. */
export function chatFields(conversation: Conversation): EngineFields {
  const { body } = conversation
  const request = body.value
  if (listAt(request, 'documents', []).length > 0) throw unsupported(['documents'], 'text outside the messages')
  optionalObjectAt(request, 'stream_options', [])
  for (const key of CHOICE_COUNTS) countField(conversation, key, 1)

  const fields: EngineFields = {}
  for (const key in request) {
    const value = request[key]
    if (value != null && !LEFT_OUT.has(key) && FIELD_NAME.test(key)) fields[key] = body.json(value, [key])
  }
  // Every engine knows the older name, and Ollama only that.
  fields.max_tokens = countField(conversation, 'max_completion_tokens', 1) ?? fields.max_tokens
  fields.tool_choice = toolChoice(conversation, request.tool_choice == null ? 'function_call' : 'tool_choice')
  fields.parallel_tool_calls = usesFunctions(conversation)
    ? 'false'
    : flagAt(request, 'parallel_tool_calls', [])?.toString()
  return fields
}

export function choicesAsked({ endpoint, body }: Conversation): number {
  return endpoint === 'chat' ? CHOICE_COUNTS.reduce((most, key) => Math.max(most, Number(body.value[key]) || 1), 1) : 1
}

/** vLLM's switch. The reasoning is billed all the same, so it is asked for and kept from the client here. */
export function hidesReasoning({ endpoint, body }: Conversation): boolean {
  return endpoint === 'chat' && body.value.include_reasoning === false
}

/** To give the log probabilities of a prompt, vLLM computes all of it again. */
export function asksForPromptLogprobs({ endpoint, body: { value } }: Conversation): boolean {
  return endpoint === 'chat' && (value.prompt_logprobs != null || value.echo === true)
}

/** Whether the caller uses the older `functions` form, whose reply holds one `function_call`. */
export function usesFunctions({ tools }: Conversation): boolean {
  return tools[0]?.path[0] === 'functions'
}
