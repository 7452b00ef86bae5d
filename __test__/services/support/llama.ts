import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { findProgram, freePort, LOOPBACK, startService } from './process.ts'
import { CACHE, runPython } from './python.ts'

export const LLAMA_MODEL = 'HuggingFaceTB/SmolLM2-135M-Instruct'
/** Holds the GGUF, and the tokenizer and template that it was made from. */
export const LLAMA_FOLDER = join(CACHE, 'smollm2')
const GGUF = join(LLAMA_FOLDER, 'model.gguf')

let converting: Promise<unknown> | undefined

export interface LlamaOptions {
  /** How many prompts it keeps and serves at once. */
  slots?: number
  /** The context of each slot. */
  contextTokens?: number
  args?: readonly string[]
}

/** The first call downloads the model's own weights and converts them. */
export function prepareGguf() {
  converting ??= existsSync(GGUF) ? Promise.resolve() : runPython('to_gguf.py', [LLAMA_MODEL, LLAMA_FOLDER])
  return converting
}

/** Starts `llama-server` on loopback. */
export async function startLlama({ slots = 1, contextTokens = 4096, args = [] }: LlamaOptions = {}) {
  const program = findProgram('llama-server')
  await prepareGguf()
  const port = await freePort()
  const origin = `http://${LOOPBACK}:${port}`
  const service = await startService({
    program,
    args: [
      ...['--model', GGUF, '--alias', LLAMA_MODEL, '--host', LOOPBACK, '--port', String(port), '--offline'],
      // Its threads spin while they wait for each other, so more than one is far slower on a busy machine.
      ...['--parallel', String(slots), '--ctx-size', String(slots * contextTokens), '--threads', '1', ...args],
    ],
    ready: async () => (await fetch(`${origin}/health`)).ok,
    timeoutMs: 120_000,
  })
  return { url: `${origin}/v1`, model: LLAMA_MODEL, tokenizer: LLAMA_FOLDER, service }
}
