import test from 'ava'
import fc from 'fast-check'
import { Planner } from '../../src/cache/planner.ts'
import { CacheMeter } from '../../src/meter/meter.ts'
import { BoundedMap } from '../../src/misses/bounded-map.ts'
import { toPrompt } from '../../src/prompt/prompt.ts'
import { Recollection } from '../../src/prompt/recollection.ts'
import { readRequest } from '../../src/protocols/read.ts'
import { handbook } from '../support/requests.ts'

const meter = await CacheMeter.open({
  models: {
    small: { cache: { blockTokens: 5 } },
    usual: {},
    marked: { cache: 'explicit' },
    settingsBetween: { cache: { preset: 'openai', blockTokens: 3, order: ['messages', 'tools', 'system'] } },
  },
})

const text = fc.constantFrom('', 'yes', 'yet', '缓存 😀', handbook(300), handbook(300, 'travels'), handbook(2500))
const call = (args) => ({ id: 'c', type: 'function', function: { name: 'f', arguments: args } })
const message = fc.oneof(
  fc.record({ role: fc.constantFrom('user', 'assistant', 'system'), content: text }),
  fc.record({ role: fc.constant('tool'), tool_call_id: fc.constantFrom('c', 'd'), content: text }),
  fc.constantFrom('{"a":1}', '{"a":2}').map((args) => ({ role: 'assistant', tool_calls: [call(args)] })),
  fc.constant({ role: 'user', content: [{ type: 'image_url', image_url: { url: 'https://example.com/a.png' } }] }),
)
const change = fc.oneof(
  {
    weight: 5,
    arbitrary: fc
      .array(message, { maxLength: 3 })
      .map((added) => (body) => ({ ...body, messages: [...body.messages, ...added] })),
  },
  fc.tuple(fc.nat(), message).map(([at, other]) => (body) => ({
    ...body,
    messages: body.messages.with(at % body.messages.length, other),
  })),
  fc.nat(3).map((dropped) => (body) => ({
    ...body,
    messages: body.messages.slice(0, Math.max(1, body.messages.length - dropped)),
  })),
  fc.constantFrom('low', 'top', undefined).map((effort) => (body) => ({ ...body, reasoning_effort: effort })),
  fc.constantFrom('none', undefined).map((choice) => (body) => ({ ...body, tool_choice: choice })),
)

/** All but the content hashes, which differ from one planner to the next. */
function measured(plan) {
  const parts = Array.from({ length: plan.parts }, (_, part) => part)
  const digests = parts.flatMap((part) => [0, 1, 2, 3].map((word) => plan.digestWord(part, word)))
  const keys = [plan.prefixKeys(parts), plan.blockKeys].map((bytes) => Buffer.from(bytes).toString('hex'))
  return [parts.map((part) => plan.end(part)).join(), digests.join(), ...keys]
}

test('a planner that remembers gives the plans of one that cannot', async (t) => {
  const forgetful = new Planner('secret', 8, 1)
  const names = meter.models().map(({ id }) => id)
  const property = fc.asyncProperty(
    fc.constantFrom(...names),
    fc.constantFrom(1 << 17, 1 << 26),
    fc.array(change, { minLength: 10, maxLength: 16 }),
    fc.boolean(),
    async (name, maxBytes, changes, recalls) => {
      const model = meter.model(name)
      const planner = new Planner('secret', maxBytes, 1)
      const lists: any = new BoundedMap(maxBytes)
      let body = { model: name, messages: [{ role: 'system', content: handbook(1400) }] }
      for (const next of changes) {
        body = next(body)
        const recollection = recalls ? new Recollection(lists, 'acme', 'chat') : undefined
        const prompt = toPrompt(readRequest('chat', JSON.stringify(body), recollection), model.policy)
        t.deepEqual(
          measured(await planner.plan(prompt, model, 'acme')),
          measured(await forgetful.plan(prompt, model, 'acme')),
        )
      }
    },
  )
  await fc.assert(property, { seed: 7, numRuns: 120 })
})
