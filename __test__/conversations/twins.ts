// Two meters with one secret: one as it ships, and one that reads every request whole.
import { CachemeterError } from '../../index.ts'
import { CacheMeter } from '../../src/meter/meter.ts'

const hex = (bytes) => Buffer.from(bytes).toString('hex')

/** All that a call gives: its keys, the engine's request and the receipt. Or its refusal. */
async function outcome(meter, request) {
  const refusal = (error) => {
    if (!(error instanceof CachemeterError)) throw error
    return `${error.code} ${error.param}: ${error.message}`
  }
  try {
    const call = await meter.begin({ id: 'call', ...request })
    let engine
    try {
      engine = Buffer.from(call.engineBody()).toString()
    } catch (error) {
      engine = refusal(error)
    }
    const { cacheKeys, measured } = call.context
    const parts = hex(measured.plan.prefixKeys(Array.from({ length: measured.plan.parts }, (_, part) => part)))
    // The conversation cache also lends its text to the explaining of a miss, which is less exact without it.
    const { miss, missReason, ...receipt } = await call.settle()
    return { keys: hex(cacheKeys.keys), parts, engine, receipt }
  } catch (error) {
    return refusal(error)
  }
}

export async function openTwins(options) {
  process.env.CACHEMETER_SECRET = 'one secret for both of these meters'
  const [cached, plain]: any = await Promise.all([CacheMeter.open(options), CacheMeter.open(options)])
  plain.services.conversations.find = () => undefined
  /** How many requests left something unread, and how many were rendered through a window. */
  const taken = { shortWay: 0, windows: 0 }
  const { planner } = cached.services
  const [resume, renderWindow] = [planner.resume.bind(planner), planner.renderWindow.bind(planner)]
  planner.resume = (...args) => {
    const plan = resume(...args)
    if (plan) taken.shortWay++
    return plan
  }
  planner.renderWindow = async (...args) => {
    const rendering = await renderWindow(...args)
    if (rendering) taken.windows++
    return rendering
  }
  let at = 0
  /** The outcomes from both. A body of bytes is overwritten once its call has ended. */
  async function send(request) {
    const timed = { tenant: 'acme', at: at++, ...request }
    const outcomes = await Promise.all([outcome(cached, timed), outcome(plain, timed)])
    if (request.body instanceof Uint8Array) request.body.fill(0x20)
    return outcomes
  }
  return { cached, plain, taken, send }
}
