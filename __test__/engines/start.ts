import { readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs'
import { delimiter, join } from 'node:path'
import { freePort, LOOPBACK, startService, tempFolder } from '../services/support/process.ts'
import { QWEN_TEMPLATE } from './contract.ts'
import { programOf, WEIGHTS } from './install.ts'

/** The small model with Qwen3's template, which renders tools and drops earlier reasoning. */
function modelFolder() {
  const folder = tempFolder('model')
  const config = 'tokenizer_config.json'
  for (const name of readdirSync(WEIGHTS)) if (name !== config) symlinkSync(join(WEIGHTS, name), join(folder, name))
  const settings = JSON.parse(readFileSync(join(WEIGHTS, config), 'utf8'))
  writeFileSync(join(folder, config), JSON.stringify({ ...settings, chat_template: QWEN_TEMPLATE }))
  return folder
}

/** Starts SGLang or vLLM. `command` ends with the flag that names the model. */
export async function startPython(engine, command, variables) {
  const port = await freePort()
  const origin = `http://${LOOPBACK}:${port}`
  const env = {
    ...variables,
    HOME: tempFolder('home'),
    PATH: `${programOf(engine, '')}${delimiter}${process.env.PATH}`,
    PYTHONDONTWRITEBYTECODE: undefined,
    OMP_NUM_THREADS: '1',
    GLOO_SOCKET_IFNAME: 'lo',
    DO_NOT_TRACK: '1',
    HF_HUB_OFFLINE: '1',
  }
  const serving = ['--served-model-name', 'model', '--host', LOOPBACK, '--port', String(port), '--dtype', 'float32']
  const service = await startService({
    program: programOf(engine, 'python'),
    args: ['-m', ...command.trim().split(/\s+/), modelFolder(), ...serving],
    env,
    ready: async () => (await fetch(`${origin}/health`)).ok,
    stopSignal: 'SIGTERM',
    timeoutMs: 900_000,
  })
  return { url: `${origin}/v1`, origin, model: 'model', service }
}
