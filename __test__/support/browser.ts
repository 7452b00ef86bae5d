import { existsSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { chromium } from 'playwright-core'

const NAMES = ['chromium', 'chromium-browser', 'google-chrome']

/** Headless Chromium from the PATH. The caller closes it. */
export function launchBrowser() {
  const folders = (process.env.PATH ?? '').split(delimiter)
  const executablePath = NAMES.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync)
  if (!executablePath) throw new Error('this test needs chromium on the PATH')
  return chromium.launch({ executablePath })
}

/** A page that closes with the test, with the URLs that it asked for and the errors that it met. */
export async function openPage(t, browser, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1200, height: 900 }, ...options })
  t.teardown(() => context.close())
  const page = await context.newPage()
  const requests: string[] = []
  const errors: string[] = []
  page.on('request', (request) => requests.push(request.url()))
  page.on('pageerror', (error) => errors.push(error.message))
  page.on('console', (message) => message.type() === 'error' && errors.push(message.text()))
  return { page, requests, errors }
}

/** Whether the page is wider than its window. */
export function scrollsSideways(page) {
  return page.evaluate('document.documentElement.scrollWidth > document.documentElement.clientWidth')
}
