// Runs every benchmark in this folder, one after another: `npm run bench -- [FOLDER] [--quick] [--only=meter,gateway]`.
// `--scripts=FOLDER` gives the tokenizers real text in other scripts.
import { spawnSync } from 'node:child_process'
import { readdirSync } from 'node:fs'
import { availableParallelism, cpus } from 'node:os'
import { fileURLToPath } from 'node:url'
import { parseArgs } from 'node:util'

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { quick: { type: 'boolean' }, only: { type: 'string' }, scripts: { type: 'string' } },
})
const all = readdirSync(new URL('.', import.meta.url)).flatMap((file) => /^(?!run\.)(.+)\.ts$/.exec(file)?.[1] ?? [])

console.log(`${cpus()[0]?.model}, ${availableParallelism()} cores, Node ${process.versions.node}`)
console.log('Each figure is a median, ± half the range between its quartiles.')
for (const name of values.only?.split(',') ?? all) {
  if (!all.includes(name)) throw new Error(`There is no benchmark ${name}. Choose from ${all.join(', ')}.`)
  const script = fileURLToPath(new URL(`${name}.ts`, import.meta.url))
  const args = [...process.execArgv, script, ...positionals, ...(values.quick ? ['--quick'] : [])]
  if (name === 'tokenize' && values.scripts) args.push(`--scripts=${values.scripts}`)
  if (spawnSync(process.execPath, args, { stdio: 'inherit' }).status !== 0) process.exitCode = 1
}
