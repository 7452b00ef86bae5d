import test from 'ava'
import fc from 'fast-check'
import { estimate } from '../../index.ts'
import { runCli } from '../support/cli.ts'
import { assistant, FIVE, HOUR, metered, RULES, text, user } from './marked.ts'

const RULEBOOK = { fixedTokens: 12_000, requestsPerDay: 5000, price: { input: 3 } }

test('a rulebook of 12,000 tokens costs $180 a day without the cache and about $18 with it', (t) => {
  const { withoutCache, withCache, best, lifetimes } = estimate(RULEBOOK)
  t.deepEqual(withoutCache, { daily: '180', monthly: '5400' })
  t.like(withCache, { daily: '18.0414', monthly: '541.242', saving: { daily: '161.9586' }, coldRequests: 1 })
  t.is(best, '5m')
  t.like(lifetimes, [
    { lifetime: '5m', breakEvenRequest: 2 },
    { lifetime: '1h', breakEvenRequest: 3, daily: '18.0684' },
  ])
})

test('the hour pays for sparse traffic, and nothing does where prefixes never repeat', (t) => {
  t.is(estimate({ ...RULEBOOK, requestsPerDay: 100 }).best, '1h')
  t.is(estimate({ ...RULEBOOK, requestsPerDay: 100, activeHours: 0.5 }).best, '5m')
  t.like(estimate({ ...RULEBOOK, prefixes: 5000 }), {
    best: null,
    withCache: { daily: '225', saving: { daily: '-45' } },
  })
})

test('under the minimum, and under no policy, nothing is saved', (t) => {
  const short = estimate({ ...RULEBOOK, fixedTokens: 4000, cache: 'anthropic', model: 'claude-haiku-4-5' })
  t.like(short, { best: null, withCache: { daily: '60', hitRate: 0, breakEvenRequest: null } })
  t.regex(short.assumptions.join(' '), /minimum of 4096/)
  t.like(estimate({ ...RULEBOOK, cache: 'none' }), { best: null, withCache: null, withoutCache: { daily: '180' } })
})

test('automatic reads whole blocks at its rounded rate', (t) => {
  const { withCache } = estimate({
    fixedTokens: 2000,
    requestsPerDay: 2,
    activeHours: 0.01,
    cache: 'automatic',
    price: { input: 3.83 },
  })
  t.like(withCache, { lifetime: '10m', daily: '0.010816704', breakEvenRequest: 2 })
})

test('break-even is the first request by which the cache is cheaper', (t) => {
  const property = fc.property(fc.integer({ min: 1, max: 40 }), fc.nat(39), fc.nat(90), (input, read, write) => {
    const price = { input, cachedInput: read, cacheWrite: { '5m': write } }
    const first = Array.from({ length: 200 }, (_, n) => n + 1).find((n) => write + (n - 1) * read < n * input)
    return estimate({ ...RULEBOOK, price }).lifetimes[0].breakEvenRequest === (first ?? null)
  })
  t.notThrows(() => fc.assert(property, { seed: 5 }))
})

test('evenly spaced conversations cost exactly what the meter bills for them', async (t) => {
  const { send } = await metered(t)
  const sizeOf = async (words) => (await send({ messages: [user(text(words))] })).promptTokens
  const sizes = {
    fixedTokens: await sizeOf(RULES),
    varyingTokens: await sizeOf('Case 10'),
    outputTokens: await sizeOf('Granted.'),
  }
  for (const [index, marker] of [FIVE, HOUR].entries()) {
    for (const gap of [60, 400]) {
      let billed = 0
      for (let conversation = 0; conversation < 8; conversation++) {
        const messages = []
        for (let turn = 0; turn < 3; turn++) {
          messages.push(user(text(`Case 1${conversation}`)))
          const at = (conversation * 1800 + turn * gap) * 1000
          const { cost } = await send(
            { system: [text(RULES, marker)], messages, cache_control: marker },
            { at, tenant: `${index} ${gap}` },
          )
          billed += Math.round(Number(cost.total) * 1e8)
          messages.push(assistant(text('Granted.')))
        }
      }
      const traffic = {
        requestsPerDay: 24,
        turns: 3,
        secondsBetweenTurns: gap,
        activeHours: 4,
        arrivals: 'even' as const,
      }
      t.is(
        Number(estimate({ ...sizes, ...traffic, price: { input: 1, output: 0 } }).lifetimes[index].daily),
        billed / 1e8,
      )
    }
  }
})

test('the expected number of cold requests is what random arrivals give', (t) => {
  const [days, requests] = [100, 200]
  const moments = fc.sample(fc.noBias(fc.nat(8 * 3600)), { seed: 6, numRuns: days * requests })
  let cold = 0
  for (let day = 0; day < days; day++) {
    const times = moments.slice(day * requests, (day + 1) * requests).sort((a, b) => a - b)
    cold += times.filter((time, n) => n === 0 || time - times[n - 1] >= 300).length
  }
  const { coldRequests } = estimate({ ...RULEBOOK, requestsPerDay: 3 * requests, prefixes: 3, activeHours: 8 })
    .lifetimes[0]
  t.true(Math.abs(coldRequests / 3 - cold / days) < 1, `${coldRequests / 3} against ${cold / days}`)
})

test('a bad workload is refused by its field', (t) => {
  for (const [change, param] of [
    [{ fixedTokens: -1 }, 'fixedTokens'],
    [{ requestsPerDay: 0 }, 'requestsPerDay'],
    [{ activeHours: 25 }, 'activeHours'],
    [{ price: undefined }, 'price'],
    [{ price: { input: '3,00' } }, 'price.input'],
    [{ outputTokens: 5 }, 'price.output'],
    [{ cache: 'sometimes' }, 'cache'],
    [{ requests: 5 }, 'requests'],
  ]) {
    t.like(
      t.throws(() => estimate({ ...RULEBOOK, ...(change as any) })),
      { name: 'CachemeterError', param },
    )
  }
})

const cli = (flags) => runCli(['estimate', ...flags.split(' ')])

test('the command prints a table, and reads numbers as people type them', async (t) => {
  const { stdout, status } = await cli('--fixed 12k --requests 5,000 --input-price $3')
  t.is(status, 0)
  t.regex(
    stdout,
    /No cache +\$180\.00 +\$5,400\.00\n5m cache +\$18\.04 .*request 2\n1h cache .*request 3\n\nThe 5m lifetime pays best/,
  )
})

test(`the command takes a model's list price, long-context tier included`, async (t) => {
  const { json } = await cli('--model claude-sonnet-4-5 --fixed 250000 --requests 10 --json')
  t.like(json, { preset: 'anthropic', withoutCache: { daily: '15' } })
  t.regex(json.assumptions[0], /list price of anthropic\/claude-sonnet-4-5/)
})

test('the command refuses bad input by its flag', async (t) => {
  const cases = [
    ['--fixed 12.000 --requests 5 --input-price 3', /--fixed.*whole number/],
    ['--fixed 1 --requests 5 --input-price 3 --output 9', /--output-price is required/],
    ['--fixed 1 --requests 5 --model ours', /no "ours": give --input-price/],
  ]
  for (const [flags, message] of cases) {
    const { status, stderr } = await cli(flags)
    t.is(status, 2)
    t.regex(stderr, message as RegExp)
  }
})
