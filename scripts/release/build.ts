// Builds release binaries into target/prebuilt: the targets that are named, or every one that this machine can build.
import { rmSync } from 'node:fs'
import { buildBinary, obstacleTo, preferInstalledTools } from './binaries.ts'
import { BINARIES, fail, TARGETS, targetsNamed } from './project.ts'

preferInstalledTools()
const named = targetsNamed(process.argv.slice(2))
const buildable = (named.length > 0 ? named : TARGETS).filter((target) => {
  const obstacle = obstacleTo(target)
  if (obstacle && named.length > 0) fail(`cannot build ${target.name}: ${obstacle}`)
  if (obstacle) console.error(`cachemeter: leaving out ${target.name}: ${obstacle}`)
  return !obstacle
})
if (buildable.length === 0) fail('no target can be built here')

// A binary of older sources must not be packed beside the new ones.
rmSync(BINARIES, { recursive: true, force: true })
for (const target of buildable) {
  console.error(`cachemeter: building ${target.name}`)
  await buildBinary(target)
}
