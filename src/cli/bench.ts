import { Command } from 'commander'
import { CachemeterError } from '../errors.ts'
import { formatCount } from '../html/format.ts'
import { createMeter, type Meter } from '../meter/meter.ts'
import { formatPlace, type LoggedRequest, type LogPlace, type LogProblem, readLog } from '../replay/import/read.ts'
import { turnsOf } from '../replay/import/turns.ts'
import { Bench, type Timed, type Timing } from './bench/measure.ts'
import { requestsOf, sampleConversations } from './bench/sample.ts'
import { addTokenizerFlags, type ModelFlags, meterOptionsFrom, parseCount } from './flags/model.ts'
import { EXIT_BAD_INPUT, formatTable, print, printError, printJson } from './print/output.ts'

interface Flags extends ModelFlags {
  turns?: boolean
  requests: number
  json?: boolean
}

const SAMPLE_TURNS = 30
const WARM_UP_CONVERSATIONS = 5

export function command(): Command {
  const bench = new Command('bench')
    .summary('time the meter')
    .description('Time the meter on cold and follow-up requests, compared with JSON.parse of the same bodies.')
    .argument('[file...]', 'request logs, as replay reads them (default: generated conversations)')
    .option('--turns', 'read each line as a whole conversation, and time the requests that led to it')
    .option('--requests <count>', 'stop after this many requests', parseCount, 1000)
    .option('--json', 'print one JSON document')
  return addTokenizerFlags(bench)
    .addHelpText('after', '\nExample:\n  cachemeter bench --turns conversations.jsonl.gz')
    .action(run)
}

async function run(files: string[], flags: Flags): Promise<void> {
  // A shared store would measure the network, and keep these requests' prefixes.
  const meter = await createMeter({ ...(await meterOptionsFrom(flags)), store: 'memory' })
  await warmUp(meter)
  const bench = new Bench(meter)
  let timed = 0
  for await (const item of files.length > 0 ? fromFiles(files, flags) : fromSample(flags.requests / SAMPLE_TURNS, 0)) {
    if (timed >= flags.requests) break
    try {
      if ('problem' in item) throw new CachemeterError('invalid_request', item.problem)
      await bench.time(item)
      timed++
    } catch (error) {
      if (!(error instanceof CachemeterError)) throw error
      printError(`${formatPlace(item)}: ${error.message}`)
      process.exitCode = EXIT_BAD_INPUT
    }
  }
  await meter.close()

  const { cold, followUp } = bench.summary()
  if (!cold) throw new CachemeterError('invalid_request', 'there is no request to time')
  if (flags.json) return printJson({ source: files.length > 0 ? files : 'generated', cold, followUp })
  const header = ['', 'Requests', 'Mean KB', 'p50 ms', 'p99 ms', 'MB/s', 'x JSON.parse']
  print(formatTable(header, [row('Cold', cold), ...(followUp ? [row('Follow-up', followUp)] : [])]))
  print('\nCold: the tenant has sent none of the prompt before. Follow-up: it has just sent the turn before.')
  if (!followUp) print('None of these requests has an earlier turn, so there is no follow-up to time.')
  if (files.length === 0) print('These are generated conversations. Name a log to time your own.')
}

/** Until V8 has compiled the meter's code, the times are the compiler's. */
async function warmUp(meter: Meter): Promise<void> {
  await meter.warmUp()
  const discarded = new Bench(meter)
  for (const request of fromSample(WARM_UP_CONVERSATIONS, 1)) await discarded.time(request)
  await meter.clear()
}

function* fromSample(conversations: number, seed: number): Generator<Timed & LogPlace> {
  for (let number = 0; number < conversations; number++) {
    const requests = sampleConversations(1, SAMPLE_TURNS, 2 * number + seed).flatMap(requestsOf)
    for (const [turn, request] of requests.entries()) {
      yield { endpoint: 'chat', text: flatJson(request), earlier: requests[turn - 1], file: 'sample', line: 0 }
    }
  }
}

async function* fromFiles(files: string[], { turns }: Flags): AsyncGenerator<(Timed & LogPlace) | LogProblem> {
  for (const file of files) {
    for await (const item of readLog(file, { turns })) yield 'problem' in item ? item : toTimed(item)
  }
}

function toTimed(request: LoggedRequest): Timed & LogPlace {
  const { endpoint, body, file, line } = request
  // As a request that was sent, its last turn is itself.
  const earlier = [...turnsOf({ ...request, usage: {} })].at(-2)?.body.value
  return { endpoint, text: flatJson(body.value), earlier, file, line }
}

/** `JSON.stringify` gives a string in pieces, and joining them would be charged to `JSON.parse`. */
function flatJson(value: object): string {
  return Buffer.from(JSON.stringify(value)).toString()
}

function row(name: string, timing: Timing): string[] {
  return [
    name,
    formatCount(timing.requests),
    (timing.meanBytes / 1000).toFixed(1),
    timing.p50Milliseconds.toFixed(3),
    timing.p99Milliseconds.toFixed(3),
    formatCount(Math.round(timing.megabytesPerSecond)),
    timing.ratioToParse.toFixed(2),
  ]
}
