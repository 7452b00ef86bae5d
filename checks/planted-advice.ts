// Plants breakers at random places in real conversations, and holds a receipt, `explain` and `replay` to one cause at
// the right place. It also holds each repaired log to the saving that was promised.
// Usage: checks/planted-advice.ts FOLDER [CONVERSATIONS], where FOLDER holds .jsonl.gz files with one Chat Completions body a line.
import { type SampleConversation as Request, readLines, requestsOf, SampleText } from '../benchmark/support/corpus.ts'
import { createMeter, explain, replay } from '../index.ts'
import { formatTable, print } from '../src/cli/print/output.ts'

/** Gives the place that it breaks, and the edit of the request of each turn. */
type Breaker = (first: Request, random: SampleText) => [path: RegExp, edit: (request: Request, turn: number) => void]

const TARGET = 0.95
const TURNS = 4
/** In characters of JSON: a shorter request is near the minimum, where nothing is cached and so nothing is lost. */
const MIN_REQUEST = 8000
const models = { '*': { cache: { preset: 'automatic', blockTokens: 16 }, price: { input: 3, output: 15 } } } as const

const words = (count: number, random: SampleText): string =>
  Array.from({ length: count }, () => random.word()).join(' ')

/** Puts a line before one in the first half of a message. */
function inMessage(index: number, line: (turn: number, random: SampleText) => string): Breaker {
  return (first, random) => {
    const at = random.below(Math.ceil(String(first.messages[index]?.content).split('\n').length / 2))
    const edit = ({ messages }: Request, turn: number): void => {
      const content = String(messages[index]?.content).split('\n').toSpliced(at, 0, line(turn, random)).join('\n')
      messages[index] = { ...messages[index], content }
    }
    return [new RegExp(`^messages\\[${index}\\]\\.content$`), edit]
  }
}

const BREAKERS: Record<string, Breaker> = {
  'A budget that runs down': inMessage(0, (turn) => `You have $${(9.5 - turn * 0.37).toFixed(2)} left to spend.`),
  'The weather': inMessage(0, (turn) => `Outside it is ${['sunny', 'wet', 'foggy', 'snowing'][turn]}.`),
  'A time in Dutch': inMessage(0, (turn) => `Het is nu ${9 + turn}.${15 + turn} uur`),
  'A commit': inMessage(0, (turn) => `HEAD is at ${(0x9f3c1a7 * (turn + 3)).toString(16)}`),
  'Recalled memories': inMessage(
    0,
    (_, random) => `<memories>\n${words(150, random)}\n${words(90, random)}\n</memories>`,
  ),
  'A time in the task': inMessage(1, (turn) => `[sent 2027/03/0${turn + 1} 08:1${turn}]`),
  'Progress in the task': inMessage(1, (turn) => `Attempts so far: ${'I'.repeat(turn + 1)}`),
  'Paragraphs in another order': () => [
    /^messages\[0\]\.content$/,
    ({ messages }, turn) => {
      const lines = String(messages[0]?.content).split('\n')
      const cut = Math.floor((lines.length * turn) / TURNS)
      const content = [...lines.slice(cut), ...lines.slice(0, cut), `Turn rules: ${lines.length}`].join('\n')
      messages[0] = { ...messages[0], content: lines.length < TURNS ? `${turn} ${content}` : content }
    },
  ],
}

async function score(requests: Request[], path: RegExp): Promise<boolean[]> {
  const meter = await createMeter({ models })
  const receipts = []
  for (const body of requests)
    receipts.push(await meter.record({ endpoint: 'chat', body: JSON.stringify(body), tenant: 'a' }))
  await meter.close()
  const explained = await explain(requests.at(-2) as Request, requests.at(-1), { models })
  const lines: string[] = []
  const { findings, fixes, summary } = await replay(requests, { models, onFixed: (line) => lines.push(line) })
  const found = [receipts.at(-1)?.miss, explained, findings.find(({ cause }) => cause === explained.cause)]
  const promised = Number(fixes[0]?.cost ?? 0) - Number(fixes.at(-1)?.cost ?? 0)
  const saved = Number(summary.cost) - Number((await replay(lines, { models })).summary.cost)
  const agree = found.every((miss) => miss?.cause === explained.cause)
  return [
    found.every((miss) => path.test(miss?.path ?? '')),
    agree,
    promised > 0,
    Math.abs(saved - promised) <= promised / 100,
  ]
}

const [folder, count = '40'] = process.argv.slice(2)
if (!folder) throw new Error('name the folder of conversations')
const all = readLines(folder)
const step = Math.max(1, Math.floor(all.length / Number(count)))
const conversations = all
  .filter((_, at) => at % step === 0)
  .map((line) => requestsOf(JSON.parse(line)).filter((request) => JSON.stringify(request).length > MIN_REQUEST))
  .map((requests) => requests.slice(0, TURNS).map((request) => ({ ...request, model: 'model' })))
  .filter((requests) => requests.length === TURNS)

const random = new SampleText(16)
const rows: string[][] = []
let [planted, right] = [0, 0]
for (const [name, breaker] of Object.entries(BREAKERS)) {
  const sums = [0, 0, 0, 0]
  for (const clean of conversations) {
    const [path, edit] = breaker(clean[0] as Request, random)
    const requests = clean.map((request) => ({ ...request, messages: [...request.messages] }))
    requests.forEach(edit)
    const results = await score(requests, path)
    for (const [at, result] of results.entries()) sums[at] = (sums[at] as number) + Number(result)
    planted++
    if (results[0] && results[1] && results[3]) right++
  }
  rows.push([name, ...[conversations.length, ...sums].map(String)])
}
print(formatTable(['Breaker', 'Planted', 'Right place', 'One cause', 'Fix offered', 'Saves as said'], rows))
let falseFindings = 0
for (const requests of conversations) falseFindings += (await replay(requests, { models })).findings.length
print(`Right: ${right} of ${planted}. Findings in ${conversations.length} untouched conversations: ${falseFindings}.`)
if (falseFindings > 0 || !(right >= TARGET * planted)) process.exitCode = 1
