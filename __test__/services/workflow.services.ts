import { spawnSync } from 'node:child_process'
import test from 'ava'
import { findProgram } from './support/process.ts'

test('actionlint finds nothing in the release workflow', (t) => {
  const { status, stdout } = spawnSync(findProgram('actionlint'), ['.github/workflows/release.yml'], {
    encoding: 'utf8',
  })
  t.is(status, 0, stdout)
})
