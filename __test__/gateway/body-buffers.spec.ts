import test from 'ava'
import { handbook } from '../support/requests.ts'
import { openGateway, PATHS } from './support.ts'

test("long bodies share memory in turn, and each tenant's conversation still reaches the engine as it was sent", async (t) => {
  const { json, engine, keyFor, receipts } = await openGateway(t, { upstream: { cacheSalt: true } })
  const sent: string[] = []
  const converse = async (tenant, words) => {
    const key = await keyFor(tenant)
    const messages = [{ role: 'user', content: `${tenant} ${handbook(words)}` }]
    for (let turn = 0; turn < 4; turn++) {
      sent.push(JSON.stringify(messages))
      await json(PATHS.chat, { model: 'model', messages }, { key })
      messages.push({ role: 'assistant', content: `${tenant} ${turn}` }, { role: 'user', content: handbook(2000) })
    }
  }
  await Promise.all(Array.from({ length: 6 }, (_, n) => converse(`tenant-${n}`, 16_000 + 1500 * n)))

  t.true(sent.every(({ length }) => length > 64 * 1024))
  t.deepEqual(engine.requests.map(({ body }) => JSON.stringify(body.messages)).sort(), sent.sort())
  t.is((await receipts()).filter(({ matchedTokens }) => matchedTokens > 0).length, 6 * 3)
})
