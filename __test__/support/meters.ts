import { CachemeterError, createMeter } from '../../index.ts'

export const PRICE = { input: 3.83, output: 19.12 }

/** A meter that treats every model alike. */
export function meterWith(model = {}, options = {}) {
  return createMeter({ models: { '*': model }, ...options })
}

/** Blocks of one token show exactly how far two prompts agree. */
export const exactMeter = (model = {}) => meterWith({ cache: { blockTokens: 1 }, ...model })

export const chat = (body, rest = {}) => ({ endpoint: 'chat' as const, tenant: 'acme', body, ...rest })

let tenants = 0

/** The receipt of `second`, sent right after `first` by a tenant that has sent nothing else. */
export async function after(meter, first, second) {
  const tenant = `tenant ${tenants++}`
  await meter.record({ endpoint: 'chat', ...(first.body ? first : { body: first }), tenant })
  return meter.record({ endpoint: 'chat', ...(second.body ? second : { body: second }), tenant })
}

/** Whether two requests are one prompt, to a meter with blocks of one token. */
export async function samePrompt(meter, one, other) {
  const [forth, back] = [await after(meter, one, other), await after(meter, other, one)]
  return forth.matchedTokens === forth.promptTokens && back.matchedTokens === back.promptTokens
}

export async function refusal(t, job) {
  const { code, param, status, message } = await t.throwsAsync(job, { instanceOf: CachemeterError })
  return { code, param, status, message }
}
