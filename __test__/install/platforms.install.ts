import { join } from 'node:path'
import test from 'ava'
import { TOOLS } from '../../scripts/release/project.ts'
import { findProgram } from '../services/support/process.ts'
import { Project, QWEN } from './support/project.ts'
import { testUses } from './support/uses.ts'

const project = new Project()
test.before(() => project.installTarballs())

for (const version of ['20', '22', '24']) {
  const node = join(TOOLS, `node-${version}/bin/node`)
  test.serial(`Node ${version}: it is that version`, async (t) => {
    t.regex(await project.run(node, '--version'), new RegExp(`^v${version}\\.`))
  })
  testUses(`Node ${version}`, project, node)
}

test.serial('arm64 under qemu gives the same token ids and keys', async (t) => {
  const arm = await new Project().installTarballs('--cpu=arm64')
  t.deepEqual(arm.binaryPackages(), ['cachemeter-linux-arm64-gnu'])
  const root = join(TOOLS, 'node-arm64')
  const qemu = [findProgram('qemu-aarch64', 'qemu-aarch64-static'), '-L', root, join(root, 'usr/bin/node')] as const
  const emulated = JSON.parse(await arm.run(...qemu, 'fingerprint.mjs', QWEN))
  const { models } = JSON.parse(await project.node('fingerprint.mjs', QWEN))
  t.log(JSON.stringify(emulated))
  t.deepEqual(emulated, { platform: 'linux-arm64', models })
  t.true(models.embedded.blocks > 10 && models.embedded.ids !== models.loaded.ids)
})
