import { join } from 'node:path'
import { pathToFileURL } from 'node:url'
import test from 'ava'
import { chat, clock, jsonLines, RULES, times, user } from '../replay/logs.ts'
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
  t.regex(await page.locator('h1').innerText(), /^The cache saves \$/)
  t.is(await page.locator('article').count(), report.findings.length)
  t.is(await page.locator('del').first().innerText(), '2026-07-18 14:30:20')
  t.is(await page.locator('ins').first().innerText(), '2026-07-18 14:31:17')
  t.true(
    (
      await page
        .getByRole('img', { name: /Input tokens/ })
        .locator('g.cached rect')
        .first()
        .boundingBox()
    ).height > 10,
  )

  await page.keyboard.press('Tab')
  await page.keyboard.press('Enter')
  t.is(
    await page
      .getByRole('table', { name: /Input tokens/ })
      .getByRole('row')
      .count(),
    report.timeline.length + 1,
  )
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
  t.true((await page.locator('main').innerText()).includes('Left out: 1 bad line'))
  t.false(await scrollsSideways(page))
  t.is(requests.length, 1)
  t.deepEqual(errors, [])
})
