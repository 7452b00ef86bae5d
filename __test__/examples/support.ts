import { execFile } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { startService, tempFolder } from '../services/support/process.ts'

export const examplePath = (name) => fileURLToPath(new URL(`../../examples/${name}`, import.meta.url))

/** Runs an example to its end, and gives the lines that it printed. */
export async function runExample(name, env, nodeArguments = []) {
  const options = { env: { ...process.env, ...env } }
  const { stdout } = await promisify(execFile)(process.execPath, [...nodeArguments, examplePath(name)], options)
  return stdout.trim().split('\n')
}

/** Starts an example that serves, in a folder of its own, and waits for each of its processes to listen. */
export async function startExample(name, env, processes = 1) {
  const urlsIn = (output) => output.match(/(?<=Listening on )\S+(?=\n)/g) ?? []
  const service = await startService({
    program: process.execPath,
    args: [examplePath(name)],
    cwd: tempFolder('example'),
    env: { PORT: '0', CACHEMETER_STORE: undefined, ...env },
    ready: (output) => urlsIn(output).length >= processes,
    timeoutMs: 120_000,
  })
  /** What the Fastify example has billed so far. */
  const bills = () => (service.output.match(/^\{"tenant".*(?=\n)/gm) ?? []).map((line) => JSON.parse(line))
  return { url: urlsIn(service.output)[0], service, bills }
}

/** The counts in lines such as "First question: 0 tokens cached". */
export const cachedCounts = (text) => text.match(/\d+(?= tokens cached)/g).map(Number)
