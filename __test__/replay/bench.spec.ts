import test from 'ava'
import { runCli, scratchFile } from '../support/cli.ts'
import { ask, handbook } from '../support/requests.ts'

test('bench times each request cold, each later turn as a follow-up, and names a bad line', async (t) => {
  const opening = ask(handbook(2000), 'Why?')
  const turns = ['assistant', 'user', 'assistant', 'user', 'assistant'].map((role) => ({ role, content: 'So.' }))
  const conversation = JSON.stringify({ ...opening, messages: [...opening.messages, ...turns] })
  const log = scratchFile(t, 'log.jsonl', `${conversation}\n{"model":"m","messages":[7]}\n`)
  const { status, stderr, json } = await runCli(['bench', '--turns', '--json', log])

  t.is(status, 2)
  t.regex(stderr, /line 2/)
  t.like(json, { cold: { requests: 3 }, followUp: { requests: 2 } })
  for (const name of ['p50Milliseconds', 'p99Milliseconds', 'megabytesPerSecond', 'ratioToParse']) {
    t.true(Number.isFinite(json.cold[name]) && json.followUp[name] > 0)
  }
})
