import test from 'ava'
import { chat, meterWith } from '../support/meters.ts'
import { handbook } from '../support/requests.ts'

test('a fork is told from other conversations under its system prompt without parsing its history again', async (t) => {
  const meter = await meterWith({ cache: { blockTokens: 16 } })
  const request = (name, count, last) => {
    const said = (_, n) => ({ role: n % 2 ? 'assistant' : 'user', content: `${name} ${n} ${handbook(100)}` })
    const messages = [{ role: 'system', content: handbook(500) }, ...Array.from({ length: count }, said)]
    const body = { model: 'm', messages: [...messages, { role: 'user', content: `${last} ${handbook(100)}` }] }
    return chat(Buffer.from(JSON.stringify(body)))
  }
  for (const name of ['one', 'other']) await meter.record(request(name, 400, 'Go on'))
  const fork = request('one', 300, 'Another way?')
  const { parse } = JSON
  let parsed = 0
  JSON.parse = (text) => {
    parsed += text.length
    return parse(text)
  }
  const receipt = await meter.record(fork).finally(() => Object.assign(JSON, { parse }))
  t.true(receipt.matchedTokens > 0.99 * receipt.promptTokens)
  t.true(parsed < fork.body.length / 10, `${parsed}`)
})
