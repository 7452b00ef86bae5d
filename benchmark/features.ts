// Usage: features.ts [FOLDER] [--quick]
// What limits and explanations add to the gateway's CPU for a call: the same gateway with each and without, in short rounds.
import { InstantEngine } from './gateway/engine.ts'
import { measureThroughput } from './gateway/measure.ts'
import { type Contender, startGateway } from './gateway/proxies.ts'
import { type Growing, growing } from './gateway/requests.ts'
import { benchmarkArguments, loadConversations } from './support/corpus.ts'
import { printRows, type Row } from './support/table.ts'

const AT_ONCE = 64
const EVERY_LIMIT = {
  spend: '1000000',
  concurrency: '10000',
  'requests-per-minute': '100000000',
  'tokens-per-minute': '100000000000',
  models: 'model',
}

const options = benchmarkArguments()
const rounds = options.quick ? { rounds: 1, roundMs: 100, warmUpMs: 100 } : { rounds: 21, roundMs: 400, warmUpMs: 4000 }
const corpus = loadConversations(options)
const upstream = await new InstantEngine().listen()
const [plain, limited, unexplained] = await Promise.all([
  startGateway(upstream),
  startGateway(upstream, { keyFlags: Object.entries(EVERY_LIMIT).map(([name, value]) => `--${name}=${value}`) }),
  startGateway(upstream, { nodeFlags: ['--import', import.meta.resolve('./gateway/unexplained.js')] }),
])

const hits = (bytes: number) => (): Growing[] => growing(corpus, AT_ONCE, bytes)
const misses = (bytes: number) => (): Growing[] => hits(bytes)().map((conversation) => conversation.timed())

async function row(work: string, pair: Contender[], conversations: () => Growing[]): Promise<Row> {
  const [ours = [], theirs = []] = (await measureThroughput(pair, conversations, rounds)).map(({ cpu }) => cpu)
  return {
    work,
    ours: { name: '', unit: 'µs', samples: ours },
    against: { name: 'without', unit: 'µs', samples: theirs },
  }
}

printRows('The gateway: CPU for a call, with a feature and without', [
  await row('Every limit, 4 KB', [limited, plain], hits(4096)),
  await row('Explaining, 4 KB hit', [plain, unexplained], hits(4096)),
  await row('Explaining, 4 KB miss', [plain, unexplained], misses(4096)),
  await row('Explaining, 100 KB miss', [plain, unexplained], misses(102_400)),
])
await Promise.all([plain, limited, unexplained].map(({ service }) => service.stop()))
