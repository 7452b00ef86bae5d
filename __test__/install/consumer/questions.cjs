const { once } = require('node:events')
const { createServer } = require('node:http')

const handbook = 'Ask your manager before you pay for travel. '.repeat(400)

/** The matched tokens of two questions on one handbook. */
exports.askTwice = async function askTwice(meter) {
  const matched = []
  for (const content of ['Who pays for a taxi?', 'Who pays for a hotel?']) {
    const body = { model: 'model', system: handbook, messages: [{ role: 'user', content }] }
    matched.push((await meter.record({ endpoint: 'messages', body, tenant: 'acme' })).matchedTokens)
  }
  return matched
}

/** Uses both entries, and prints what it saw. */
exports.report = async function report({ createMeter, CachemeterError }, { createGateway }, otherWay) {
  const meter = await createMeter()
  const cached = await exports.askTwice(meter)
  await meter.close()

  const engine = createServer((_request, response) => response.writeHead(404).end()).listen(0, '127.0.0.1')
  await once(engine, 'listening')
  const upstream = { urls: [`http://127.0.0.1:${engine.address().port}/v1`] }
  const gateway = await createGateway({ models: { '*': {} }, upstream, ledger: ':memory:' })
  const { status: health } = await (await gateway.fetch('http://gateway/health')).json()
  await gateway.close()
  engine.close()

  const refusal = await createGateway({ unknown: true }).catch((error) => error)
  const oneCopy = refusal instanceof CachemeterError && otherWay.CachemeterError === CachemeterError
  console.log(JSON.stringify({ cached, health, oneCopy }))
}
