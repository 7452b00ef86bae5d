// The library beside `JSON.parse` of the same bodies. Each scenario runs in fresh processes, so no cache carries over.
import { execFileSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import type { Figures, ScenarioName } from './meter/run-scenario.ts'
import { benchmarkArguments } from './support/corpus.ts'
import { type Measured, printRows, type Row } from './support/table.ts'

const { folder, quick } = benchmarkArguments()
const ROUNDS = quick ? 1 : 3
const RUNNER = fileURLToPath(new URL('meter/run-scenario.ts', import.meta.url))
const FIRST_RECEIPT = `
  import { createMeter } from 'cachemeter'
  const body = { model: 'any', messages: [{ role: 'user', content: 'Hello' }] }
  await (await createMeter()).record({ endpoint: 'chat', body, tenant: 'acme' })`

/** Runs the variants of a scenario in turn, and gives a reader of each one's figures. */
function run(
  scenario: ScenarioName,
  variants: number[] = [0],
): (variant: number, figure: string, unit: string, name?: string) => Measured {
  const results = new Map<number, Figures[]>(variants.map((variant) => [variant, []]))
  for (let round = 0; round < ROUNDS; round++) {
    for (const [variant, figures] of results) {
      const flags = [`--scenario=${scenario}`, `--variant=${variant}`, ...(quick ? ['--quick'] : [])]
      const args = [...process.execArgv, '--expose-gc', RUNNER, ...(folder ? [folder] : []), ...flags]
      figures.push(JSON.parse(execFileSync(process.execPath, args, { encoding: 'utf8' })))
    }
  }
  return (variant, figure, unit, name = '') => ({
    name,
    unit,
    samples: (results.get(variant) ?? []).map((figures) => figures[figure] as number),
  })
}

function againstParse(work: string, scenario: ScenarioName, variant: number, unit: string): Row {
  const read = run(scenario, [variant])
  return {
    work,
    ours: read(variant, 'meter', unit),
    against: read(variant, 'parse', unit, 'parse'),
  }
}

function threadRows(): Row[] {
  const read = run('longPrompt', [1, 2])
  const [two, one] = [read(2, 'speed', 'MB/s', 'two'), read(1, 'speed', 'MB/s', 'one')]
  const apart = run('halves', [1, 2])
  return [
    { work: 'Unseen 4 MB prompt, two threads', ours: two, against: one },
    {
      work: '  its halves as unrelated jobs',
      ours: apart(2, 'speed', 'MB/s', 'two'),
      against: apart(1, 'speed', 'MB/s', 'one'),
    },
    { work: '  longest hold of the event loop', ours: read(2, 'hold', 'ms') },
  ]
}

function liveRows(): Row[] {
  const [few, many] = [100, quick ? 200 : 10_000]
  const read = run('liveConversations', [few, many, -many])
  return [
    {
      work: `A follow-up among ${many.toLocaleString('en-US')} live conversations`,
      ours: read(many, 'meter', 'µs'),
      against: read(few, 'meter', 'µs', 'among 100'),
    },
    {
      work: '  when they outgrow 16 MiB',
      ours: read(-many, 'meter', 'µs'),
      against: read(-many, 'unseen', 'µs', 'never seen'),
    },
  ]
}

function indexRows(): Row[] {
  const [few, many] = [10_000, quick ? 100_000 : 10_000_000]
  const read = run('lookup', [few, many])
  const compare = (work: string, figure: string): Row => ({
    work,
    ours: read(many, figure, 'µs'),
    against: read(few, figure, 'µs', '10,000 held'),
  })
  return [
    compare(`Lookup of a follow-up, ${many.toLocaleString('en-US')} blocks held`, 'followUp'),
    compare('  of a prompt that parts halfway', 'parted'),
    { work: '  memory for a block', ours: read(many, 'bytes', 'bytes') },
  ]
}

function growthRows(): Row[] {
  const [short, long] = quick ? [100_000, 1_000_000] : [2_000_000, 20_000_000]
  const read = run('growth', [short, long])
  return [
    ['time', 'ms'],
    ['memory', 'MB'],
  ].map(([figure = '', unit = '']) => ({
    work: `Ten times the prompt (${long / 1e6} MB): ${figure}`,
    ours: read(long, figure, unit),
    against: read(short, figure, unit, `${short / 1e6} MB`),
  }))
}

/** Without the environment, where NODE_EXTRA_CA_CERTS can add 90 ms to both sides. */
function startRow(): Row {
  const time = (...args: string[]): number => {
    const start = performance.now()
    execFileSync(process.execPath, args, { cwd: new URL('..', import.meta.url), env: {} })
    return performance.now() - start
  }
  const pairs = Array.from({ length: ROUNDS * 3 }, () => ({
    ours: time('--input-type=module', '-e', FIRST_RECEIPT),
    bare: time('-e', '0'),
  }))
  return {
    work: 'Import to first receipt',
    ours: { name: '', unit: 'ms', samples: pairs.map(({ ours }) => ours) },
    against: { name: 'node -e 0', unit: 'ms', samples: pairs.map(({ bare }) => bare) },
  }
}

printRows(`The meter, on ${folder ? 'real' : 'generated'} conversations`, [
  ...[
    'A 400 KB follow-up, from bytes',
    'The same as a coding agent sends it, on Messages',
    "The same under Qwen3's template",
    'The same from a parsed body, begin and commit',
  ].flatMap((work, kind) => [
    againstParse(work, 'followUp', 2 * kind, 'µs'),
    againstParse('  not Latin-1', 'followUp', 2 * kind + 1, 'µs'),
  ]),
  againstParse('All conversations turn by turn, from bytes', 'everyTurn', 0, 'ms'),
  againstParse('  once V8 has compiled the code', 'everyTurn', 1, 'ms'),
  againstParse('Each conversation whole, as a first request', 'firstRequest', 0, 'ms'),
  againstParse("  under Qwen3's template", 'firstRequest', 1, 'ms'),
  againstParse('A 1 KB request seen before, parsed', 'smallRequest', 0, 'µs'),
  ...liveRows(),
  ...threadRows(),
  ...indexRows(),
  ...growthRows(),
  startRow(),
])
