import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'ava'
import { startLlama } from '../services/support/llama.ts'
import { tempFolder } from '../services/support/process.ts'
import { billsWhatIsReused, keepsTenantsApart, QWEN_TEMPLATE } from './contract.ts'

/** The contract on llama.cpp with Qwen3's template. With one slot and no cache in RAM, another prompt evicts the last. */
export async function testLlama(conversations) {
  const template = join(tempFolder('template'), 'qwen3.jinja')
  writeFileSync(template, QWEN_TEMPLATE)
  const llama = await startLlama({ args: ['--chat-template-file', template, '--cache-ram', '0'] })
  test.after.always(() => llama.service.stop())
  billsWhatIsReused(llama, { blockTokens: 16, conversations, losses: {} })
  keepsTenantsApart(llama)
}
