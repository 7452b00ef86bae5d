import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import test from 'ava'
import { CLAUDE, chat, clock, jsonLines, RULES, times, user } from '../replay/logs.ts'
import { launchBrowser, openPage, scrollsSideways } from '../support/browser.ts'
import { runCli, scratchFile, scratchFolder } from '../support/cli.ts'

let browser
test.before(async () => {
  browser = await launchBrowser()
})
test.after.always(() => browser?.close())

async function openReport(t, log, options = {}) {
  const file = join(scratchFolder(t), 'report.html')
  const { json } = await runCli(['replay', log, '--html', file, '--json'])
  const opened = await openPage(t, browser, options)
  await opened.page.goto(pathToFileURL(file).href)
  return { ...opened, report: json }
}

test('the page shows the report with its charts and differences, and loads nothing', async (t) => {
  const { page, requests, errors, report } = await openReport(t, 'examples/sample-log.jsonl')
  t.regex(await page.locator('h1').innerText(), /^Cache misses cost \$/)
  t.is(await page.locator('article').count(), report.findings.length)
  t.is(await page.locator('del').first().innerText(), '2026-07-18 14:30:20')
  t.is(await page.locator('ins').first().innerText(), '2026-07-18 14:31:17')
  const chart = page.locator('.plot svg').first()
  t.true((await chart.locator('g rect').first().boundingBox()).height > 10)

  // The first stop is the link to the findings.
  for (const key of ['Tab', 'Tab', 'Enter']) await page.keyboard.press(key)
  t.is(await page.locator('.chart').getByRole('row').count(), report.timeline.length + 1)
  t.is(requests.length, 1)
  t.deepEqual(errors, [])
})

test('prompt text stays text, and the page fits a narrow screen', async (t) => {
  const markup = '</pre><img src=x><b id="x">"&amp;'
  const model = `<i id="y">${'m'.repeat(80)}`
  const lines = times(3, (n) => chat(`${markup}${clock(n)}\u202e\n${RULES}`, [user('Go.')], { model }))
  const log = scratchFile(t, 'a&b.jsonl', jsonLines([...lines, { model, messages: [{ role: markup }] }]))
  const { page, requests, errors } = await openReport(t, log, { viewport: { width: 360, height: 700 } })
  t.is(await page.locator('img, #x, #y, script').count(), 0)
  t.true((await page.locator('pre').first().innerText()).startsWith(`${markup}${clock(0)}\\u{202e}↵`))
  t.true((await page.locator('main').innerText()).includes('Skipped 1 bad line'))
  t.false(await scrollsSideways(page))
  t.is(requests.length, 1)
  t.deepEqual(errors, [])
})

test('a healthy log, a broken one and one that cannot be checked each open with their verdict', async (t) => {
  const usage = { input_tokens: 900, output_tokens: 9 }
  const logs = {
    healthy: times(3, (n) => chat(RULES, [user(`Question ${n}`)])),
    broken: times(3, (n) => chat(`${clock(n)}\n${RULES}`, [user('Go.')])),
    unchecked: times(3, () => ({ model: CLAUDE, usage })),
  }
  for (const [kind, lines] of Object.entries(logs)) {
    const { page } = await openReport(t, scratchFile(t, 'log.jsonl', jsonLines(lines)))
    t.is(await page.locator(`main > .verdict.${kind} h1`).count(), 1, kind)
  }
})

test('months of calls show dollars by week, project and session, with the cost in view on a phone', async (t) => {
  const lines = times(600, (n) => ({
    model: CLAUDE,
    time: Date.UTC(2026, 2, 1 + Math.floor(n / 4), 12, n % 4),
    project: `/home/pat/work/a-project-with-a-long-name-${Math.floor(n / 4) % 3}`,
    session: `session ${Math.floor(n / 4)}`,
    usage: {
      input_tokens: 5,
      cache_read_input_tokens: n % 2 ? 50_000 : 0,
      cache_creation_input_tokens: n % 2 ? 0 : 50_000,
    },
  }))
  const { page } = await openReport(t, scratchFile(t, 'log.jsonl', jsonLines(lines)), {
    viewport: { width: 360, height: 700 },
  })
  t.deepEqual((await page.locator('h2').allInnerTexts()).slice(0, 4), [
    'Over time',
    'By project',
    'By session',
    'Findings',
  ])
  t.true(
    await page
      .getByRole('img', { name: /^Cost per week/ })
      .locator('g.lost rect')
      .first()
      .isVisible(),
  )
  for (const name of ['By project', 'By session', 'By model']) {
    const { x, width } = await page.getByRole('region', { name }).getByRole('cell').first().boundingBox()
    t.true(x + width < 360, name)
  }
  t.false(await scrollsSideways(page))
})
