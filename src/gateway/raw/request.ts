// Requests to the endpoints that take no conversation. Only listed fields reach the engine.
import type { RawEndpoint } from '../../billing/receipt.ts'
import type { RequestBody } from '../../json/body.ts'
import { invalid, type Path, unsupported } from '../../json/path.ts'
import { isObject } from '../../json/values.ts'

/** A text, or its tokens' ids. */
export type RawInput = string | readonly number[]

export interface RawRequest {
  readonly model: string
  readonly inputs: readonly RawInput[]
  /** Read by the engine once with each of the inputs. */
  readonly query?: string
  /** What the engine gets of it, as members of a JSON object, each after a comma. */
  readonly members: string
}

const MAX_INPUTS = 2048
const PASSED: Record<RawEndpoint, readonly string[]> = {
  completions: `n temperature top_p top_k min_p stop seed presence_penalty frequency_penalty repetition_penalty
    repeat_penalty logit_bias logprobs echo ignore_eos response_format grammar json_schema`.split(/\s+/),
  embeddings: ['input', 'encoding_format', 'dimensions'],
  rerank: ['query', 'top_n', 'return_documents'],
}

export function readRawRequest(endpoint: RawEndpoint, body: RequestBody): RawRequest {
  const sent = body.value
  const { model, query, documents, encoding_format: format } = sent
  if (typeof model !== 'string') throw invalid(['model'], 'must be a string')
  for (const key of ['n', 'max_tokens', 'dimensions', 'top_n']) {
    const count = sent[key] ?? 1
    if (!Number.isSafeInteger(count) || (count as number) < 1) throw invalid([key], 'must be a whole number above 0')
  }
  const passed = PASSED[endpoint].filter((key) => sent[key] != null)
  const members = passed.map((key) => `,"${key}":${body.json(sent[key], [key])}`).join('')
  if (endpoint === 'embeddings') {
    if (format != null && format !== 'float' && format !== 'base64')
      throw invalid(['encoding_format'], 'must be float or base64')
    return { model, inputs: inputsOf(sent.input, 'input'), members }
  }
  if (endpoint === 'rerank') {
    if (typeof query !== 'string' || query === '') throw invalid(['query'], 'must be a string, not empty')
    const inputs = listOf(documents, 'documents', 'a list of texts').map((document, index) => {
      const text = isObject(document) ? document.text : document
      if (typeof text !== 'string') throw invalid(['documents', index], 'must be a string, or an object with a text')
      return text
    })
    return { model, inputs, query, members: `${members},"documents":${JSON.stringify(inputs)}` }
  }
  const inputs = inputsOf(sent.prompt, 'prompt')
  if (inputs.length > 1) throw unsupported(['prompt'], 'more than one prompt in a call')
  if (sent.suffix) throw unsupported(['suffix'], 'a suffix')
  if (sent.best_of != null && sent.best_of !== (sent.n ?? 1))
    throw unsupported(['best_of'], 'choices that are not returned')
  for (const key of ['stream', 'echo'])
    if (typeof (sent[key] ?? false) !== 'boolean') throw invalid([key], 'must be true or false')
  // If the stream were cut, the prompt could not be told from the output.
  if (sent.echo && sent.stream) throw unsupported(['echo'], 'echo in a stream')
  return { model, inputs, members: `${members},"prompt":${JSON.stringify(inputs[0])}` }
}

function listOf(sent: unknown, key: string, what: string): unknown[] {
  if (!Array.isArray(sent) || sent.length === 0) throw invalid([key], `must be ${what}, not empty`)
  if (sent.length > MAX_INPUTS) throw invalid([key], `must hold at most ${MAX_INPUTS} items`)
  return sent
}

function inputsOf(sent: unknown, key: string): RawInput[] {
  if (typeof sent === 'string' || (Array.isArray(sent) && typeof sent[0] === 'number')) return [inputOf(sent, [key])]
  return listOf(sent, key, 'a text, token ids or a list of either').map((item, index) => inputOf(item, [key, index]))
}

function inputOf(sent: unknown, path: Path): RawInput {
  const isInput =
    typeof sent === 'string' || (Array.isArray(sent) && sent.every((id) => Number.isInteger(id) && id >= 0))
  if (!isInput || sent.length === 0) throw invalid(path, 'must be a text or a list of token ids, not empty')
  return sent
}
