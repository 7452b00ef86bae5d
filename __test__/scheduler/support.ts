import { openGateway, PATHS } from '../gateway/support.ts'
import { sendJson, startEngine } from '../support/engine.ts'
import { ask } from '../support/requests.ts'

export const failWith = (status) => (_request, response) => sendJson(response, status, { error: { message: 'no' } })

export async function startEngines(t, count, options = {}) {
  const engines = await Promise.all(Array.from({ length: count }, () => startEngine(options)))
  t.teardown(() => Promise.all(engines.map((engine) => engine.close())))
  return engines
}

/** A gateway over several scripted engines. */
export async function openFleet(t, count, { upstream = {}, engine = {}, ...options }: any = {}) {
  const engines = await startEngines(t, count, engine)
  const opened = await openGateway(t, { ...options, upstream: { urls: engines.map(({ url }) => url), ...upstream } })
  const chat = (body = ask('Be brief.', 'Why?'), init?) => opened.send(PATHS.chat, body, init)
  const status = async (body?, init?) => {
    const reply = await chat(body, init)
    await reply.text()
    return reply.status
  }
  const metrics = async () => (await opened.send('/metrics')).text()
  const isUp = async ({ url }) => (await metrics()).includes(`cachemeter_replica_up{url="${url}"} 1`)
  return {
    ...opened,
    engines,
    chat,
    status,
    metrics,
    isUp,
    asked: () => engines.map(({ requests }) => requests.length),
  }
}
