import { execFile } from 'node:child_process'
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { promisify } from 'node:util'
import test from 'ava'
import { runCli } from './support/cli.ts'

const ROOT = new URL('..', import.meta.url)
const read = (page) => readFileSync(new URL(page, ROOT), 'utf8')
const readme = read('README.md')
const blocks = (language) =>
  [...readme.matchAll(new RegExp(`^\`\`\`${language}\n(.*?)^\`\`\``, 'gms'))].map(([, code]) => code)

test("the README's code prints what its comments say", async (t) => {
  const programs = blocks('js')
  t.true(programs.length > 0)
  for (const code of programs) {
    const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '-e', code], { cwd: ROOT })
    t.is(stdout, code.match(/(?<=^\/\/ ).*\n/gm).join(''))
  }
})

test("the README's result is what npm start prints", async (t) => {
  const args = JSON.parse(read('package.json')).scripts.start.split('main.js ')[1].split(' ')
  const [shown] = blocks('text')
  const { stdout } = await runCli(args)
  // A line of one ellipsis stands for the lines that are left out.
  const [opening, ...later] = shown.split(/^…\n/m)
  t.is(stdout.slice(0, opening.length), opening)
  for (const part of later) t.true(stdout.includes(part), part)
})

test('every link within the manual leads to a page and a heading', (t) => {
  const anchorsOf = (page) =>
    [...read(page).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-'),
    )
  const pages = ['', 'docs/guides/', 'docs/reference/', 'examples/'].flatMap((folder) =>
    readdirSync(new URL(folder, ROOT))
      .filter((name) => name.endsWith('.md'))
      .map((name) => folder + name),
  )
  const broken = pages.flatMap((page) =>
    [...read(page).matchAll(/\]\((?!https?:)([^)\s]+)\)/g)].flatMap(([, link]) => {
      const target = new URL(link, new URL(page, ROOT))
      const found = existsSync(target) && (!target.hash || anchorsOf(target).includes(target.hash.slice(1)))
      return found ? [] : [`${page}: ${link}`]
    }),
  )
  t.true(pages.length > 15)
  t.deepEqual(broken, [])
})
