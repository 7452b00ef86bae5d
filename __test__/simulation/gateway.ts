// The gateway's own calls, limits and ledger, between a simulated client and a simulated engine.
import { Auth } from '../../src/gateway/auth.ts'
import { Calls } from '../../src/gateway/calls.ts'
import { Uploads } from '../../src/gateway/http/uploads.ts'
import { MediaGuard } from '../../src/gateway/media-urls.ts'
import { Metrics } from '../../src/gateway/telemetry/metrics.ts'
import { SqliteDatabase } from '../../src/ledger/database/sqlite/database.ts'
import { SqlLedger } from '../../src/ledger/ledger.ts'
import { Spool } from '../../src/ledger/receipts/spool.ts'
import { Leases } from '../../src/limits/leases.ts'
import { CacheMeter } from '../../src/meter/meter.ts'
import { ReplyBody } from '../../src/upstream/reply-body.ts'
import { chunk, DONE, finish, sse, usage } from '../relay/support/engine.ts'
import { Process } from './time.ts'

/** A token of output costs a dollar, so that every sum is a whole number. */
const meter = await CacheMeter.open({ models: { model: { price: { input: 0, output: 1e6 } } } })
const metrics = new Metrics(() => ({}) as any)
const INPUT = 9

export async function openLedger(world, process = new Process(), machine?) {
  const { time, server, processes } = world
  const database = new SqliteDatabase(':memory:', true, () => server.connect(process))
  if (world.remote) Object.assign(database, { kind: 'postgres' })
  world.database ??= database
  const host = {
    clock: time.clockOf(process),
    pid: processes.push(process) - 1,
    machine: () => machine.name,
    hasExited: (pid) => processes[pid].dead,
    openSpool: (path) => Spool.open(world.spools[path].connect(process), path),
  }
  const spool = world.remote && machine ? await host.openSpool(machine.spool) : undefined
  return new SqlLedger(database, 'secret', spool, {}, host)
}

export async function startGateway(world, process: Process, machine) {
  const ledger = await openLedger(world, process, machine)
  const node = await ledger.join(undefined)
  const leases = new Leases(node)
  const ignore = () => {}
  const error = ({ receipt }, message) => message === 'receipt not stored' && world.onlyInMemory.add(receipt.id)
  const upstream = { options: {}, counter: { request: async () => undefined }, send }
  const calls = new Calls({
    ...{ meter, ledger, node, leases, metrics, onReceipt: undefined },
    engines: { upstreamOf: () => upstream },
    auth: new Auth(ledger, undefined),
    uploads: new Uploads(),
    media: new MediaGuard(undefined),
    log: { debug: ignore, info: ignore, warn: ignore, error },
  } as any)
  ledger.onErased((tenant) => {
    leases.forget(tenant)
    calls.erase(tenant)
  })
  const later = (ms, task) => world.time.after(ms, task, process)
  const budgetOf = ({ tenant }) => ledger.knownTenant(tenant)?.limits?.spend

  /** The engine writes one `x` for each token, and does as the call's plan says. */
  function send(metered, chunks, requester) {
    const { max_tokens, stream, seed } = JSON.parse(Buffer.concat(chunks).toString())
    const call = world.calls[seed]
    call.id = metered.id
    call.time = metered.context.at
    if (call.budget !== budgetOf(call)) call.budget = undefined
    call.output = Math.min(call.wanted, max_tokens)
    requester.sent()
    const body = new ReplyBody({ pause: ignore, resume: ignore, abort: ignore })
    const counts = (output) => ({ prompt_tokens: INPUT, completion_tokens: output })
    const write = (text) => body.push(Buffer.from(text))
    const step = (made) => {
      if (body.ended) return
      if (made === call.breaksAt) return body.end(new Error('the engine died'))
      if (made < call.output) {
        if (stream) write(sse(chunk({ content: 'x' }, {}, call.runningUsage ? { usage: counts(made + 1) } : {})))
        return void later(call.tokenMs, () => step(made + 1))
      }
      const choices = [{ message: { content: 'x'.repeat(made) }, finish_reason: 'stop' }]
      write(stream ? sse(finish(), usage(counts(made)), DONE) : JSON.stringify({ choices, usage: counts(made) }))
      body.end(undefined)
    }
    later(call.prefillMs, () => step(0))
    const reply = {
      statusCode: 200,
      headers: { 'content-type': stream ? 'text/event-stream' : 'application/json' },
      body,
    }
    return Promise.resolve({ reply, url: 'engine', replica: 'engine', queueMs: 0, release: ignore })
  }

  function serve(call) {
    const { stream, maxTokens, uploadMs, leavesAfterMs } = call
    const request = { model: 'model', messages: [{ role: 'user', content: 'Hi' }], stream, max_tokens: maxTokens }
    const client = {
      header: (name) => (name === 'x-api-key' ? call.secret : undefined),
      body: () => {
        const bytes = Buffer.from(JSON.stringify({ ...request, seed: world.calls.indexOf(call) }))
        return new Promise((resolve) => later(uploadMs, () => resolve(bytes)))
      },
    }
    const write = (text) => {
      if (call.left) return true
      call.received += /"content":"(x*)"/.test(text) ? (text.match(/(?<="content":"x*)x/g)?.length ?? 0) : 0
      world.changed = true
      return true
    }
    const end = (text, ok = text.includes('[DONE]')) => {
      write(text)
      Object.assign(call, { over: true, succeeded: ok && !call.left, refused: !ok && !call.left && !call.received })
    }
    const leave = (listener) => {
      call.left = !call.over
      listener.leave()
    }
    const watch = (listener) => leavesAfterMs && later(leavesAfterMs, () => leave(listener))
    Object.assign(call, { process, budget: budgetOf(call) })
    calls.handle('chat', client as any, {
      watch,
      write,
      end,
      open: ignore,
      reply: (r) => end(r.body, r.status === 200),
    })
  }
  return { serve: (call) => later(0, () => serve(call)), calls, node }
}
