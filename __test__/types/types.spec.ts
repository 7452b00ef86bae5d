import { spawnSync } from 'node:child_process'
import test from 'ava'

test("the published types fit OpenAI's SDK, and a receipt's endpoint tells its usage", (t) => {
  const tsc = ['node_modules/typescript/bin/tsc', '--project', '__test__/types']
  t.like(spawnSync(process.execPath, tsc, { encoding: 'utf8' }), { stdout: '', status: 0 })
})
