import { join } from 'node:path'
import test from 'ava'
import { Calendar } from '../../src/billing/calendar.ts'
import { agentFolders } from '../../src/replay/import/paths.ts'
import { replay } from '../../src/replay/replay.ts'
import { runCli } from '../support/cli.ts'
import { folderOf, leftOutOf, replyLine } from './logs.ts'

const write = (cache_creation_input_tokens) => ({ cache_read_input_tokens: 0, cache_creation_input_tokens })
/** The second call comes after the cache has expired, and after midnight in UTC. */
const transcripts = (t) =>
  folderOf(t, {
    'projects/-work-my-app/a.jsonl': [
      replyLine(1, write(100_000), { sessionId: 'a', cwd: '/work/my.app/src', timestamp: '2026-05-31T23:50:00Z' }),
      replyLine(2, write(101_000), { sessionId: 'a', cwd: '/tmp', timestamp: '2026-06-01T00:10:00Z' }),
    ],
    'projects/-work-my-app/a/subagents/agent-1.jsonl': [
      replyLine(3, {}, { sessionId: 'a', agentId: '1', timestamp: '2026-06-02T08:00:00Z' }),
    ],
    'projects/-other/b.jsonl': [replyLine(4, {}, { sessionId: '=b\u001b', timestamp: '2026-06-02T09:00:00Z' })],
  })

test('each view has its rows, their cost and what their misses cost', async (t) => {
  const folder = transcripts(t)
  const rows = async (name, timeZone = 'UTC') =>
    (await replay([folder], { by: [name], timeZone })).groups.map(
      (row) => `${row[name]} ${row.requests} ${row.cost} ${row.missCost}`,
    )
  t.deepEqual(await rows('day'), ['2026-05-31 1 0.38253 0', '2026-06-01 1 0.38628 0.345', '2026-06-02 2 0.02706 0'])
  t.deepEqual(await rows('day', 'Asia/Kathmandu'), ['2026-06-01 2 0.76881 0.345', '2026-06-02 2 0.02706 0'])
  t.deepEqual(await rows('week'), ['2026-05-25 1 0.38253 0', '2026-06-01 3 0.41334 0.345'])
  t.deepEqual(await rows('month', 'America/New_York'), ['2026-05 2 0.76881 0.345', '2026-06 2 0.02706 0'])
  t.deepEqual(await rows('project'), ['/work/my.app 3 0.78234 0.345', '-other 1 0.01353 0'])
  t.deepEqual(await rows('tenant'), ['default 4 0.79587 0.345'])
})

test('a range keeps the rows that it covers as they were, misses included', async (t) => {
  const args = ['replay', transcripts(t), '--by', 'day', '--json', '--from', '2026-06-01', '--to', '2026-06-02']
  const { json } = await runCli(args, { env: { TZ: 'UTC' } })
  t.like(json, { groups: [{ day: '2026-06-01', cost: '0.38628', missCost: '0.345' }, undefined] })
  t.deepEqual(leftOutOf(json), { out_of_range: 3 })
  t.is((await runCli([...args, '--tz', 'Europe/Berlin'])).json.summary.requests, 2)
})

test("the table and the CSV keep a log's text as text", async (t) => {
  const args = ['replay', transcripts(t), '--by', 'session', '--tz', 'UTC']
  const [text, csv] = await Promise.all([runCli(args), runCli([...args, '--csv'])])
  t.regex(text.stdout, /^4 requests from 2026-05-31 to 2026-06-02 \(UTC\)/)
  t.regex(text.stdout, /\n=b\\u001b +2026-06-02 +2026-06-02 +1 +20,010 +20,000 +0 +500 +100.0% +\$0.0135 +\$0.00\n/)
  t.is(
    csv.stdout.split('\r\n')[2],
    "'=b\\u001b,1,0,20010,20000,0,500,0.01353,0.06753,0,2026-06-02T09:00:00.000Z,2026-06-02T09:00:00.000Z",
  )
})

test('a view that cannot be made says why', async (t) => {
  const folder = transcripts(t)
  const cases = [
    [['--by', 'year'], /day, week, month/],
    [['--tz', 'Mars/Olympus'], /not a time zone/],
    [['--from', '01/02/2026'], /--from must be a time/],
    [['--from', '2030-01-01'], /no request to meter.*4 calls outside --from and --to/],
  ] as const
  for (const [flags, message] of cases) {
    const { status, stderr } = await runCli(['replay', folder, ...flags])
    t.is(status, 2)
    t.regex(stderr, message)
  }
})

test("days are those of Intl through every change of a zone's clocks", (t) => {
  for (const timeZone of ['America/Santiago', 'Australia/Lord_Howe', 'America/Havana']) {
    const [calendar, plain] = [new Calendar(timeZone), new Intl.DateTimeFormat('sv', { timeZone })]
    const instants = Array.from({ length: 9000 }, (_, step) => Date.UTC(2026, 0) + step * 3_500_000)
    t.deepEqual(
      instants.filter((at) => calendar.dayOf(at) !== plain.format(at)),
      [],
    )
    const starts = Array.from({ length: 365 }, (_, day) => calendar.instantOf(Date.UTC(2026, 0, 1 + day)))
    t.deepEqual(
      starts.filter((at) => plain.format(at) === plain.format(at - 1)),
      [],
    )
  }
})

test("the agents' usual folders are those that exist, where their settings put them", (t) => {
  const home = folderOf(t, { '.claude/projects/a': '', '.codex/archived_sessions/a': '', 'work/sessions/a': '' })
  t.deepEqual(agentFolders(home, {}), [join(home, '.claude/projects'), join(home, '.codex/archived_sessions')])
  const env = { CLAUDE_CONFIG_DIR: join(home, 'none'), CODEX_HOME: join(home, 'work') }
  t.deepEqual(agentFolders(home, env), [join(home, 'work/sessions')])
})
