import { Argument, Command } from 'commander'
import { CachemeterError } from '../errors.ts'
import { baseUrl } from '../gateway/settings.ts'
import { checkSettings } from '../meter/schema.ts'
import type { Config } from './config.ts'
import { AGENTS, type AgentName, KEY_VARIABLE } from './connect/agents.ts'
import { chooseModel } from './connect/model.ts'
import { addEngineFlags, type EngineFlags, readEngineSettings } from './flags/engine.ts'
import { print, printable, printError } from './print/output.ts'

interface Flags extends EngineFlags {
  model?: string
  url?: string
}

const EXAMPLES = `
Examples:
  eval "$(cachemeter connect claude-code --config cachemeter.json)"
  cachemeter connect codex --url https://llm.example.com --model qwen3-coder`

export function command(): Command {
  const connect = new Command('connect')
    .summary("print a coding agent's settings for this gateway")
    .description(
      `Prints a coding agent's settings for this gateway, and changes no file. The key is read from ${KEY_VARIABLE}.`,
    )
    .addArgument(new Argument('<agent>', 'the agent to set up').choices(Object.keys(AGENTS)))
  return addEngineFlags(connect, "the gateway's JSON file of settings")
    .option(
      '--model <name>',
      "the model to use (default: the agent's own model name if the gateway serves it, or else the gateway's first model)",
    )
    .option('--url <url>', 'where the agent reaches the gateway (default: the host and port of the settings)')
    .addHelpText('after', EXAMPLES)
    .action(run)
}

async function run(name: AgentName, flags: Flags): Promise<void> {
  const agent = AGENTS[name]
  const config = (flags.config ?? flags.upstream) ? await readEngineSettings(flags) : undefined
  if (flags.url !== undefined) checkSettings(baseUrl, flags.url, ['--url'])
  const origin = flags.url?.replace(/(\/v1)?\/*$/, '') ?? originOf(config ?? {})
  const model = await chooseModel({ config, origin, asked: flags.model, ownNames: agent.ownNames })
  if (model.name !== undefined && (model.name === '' || printable(model.name) !== model.name)) {
    throw new CachemeterError('invalid_config', "the model's name is empty or holds a control character")
  }
  print(agent.settings(origin, model))
  // On standard error, so that the settings can go straight to a file or a shell.
  printError(`${agent.where} Set ${KEY_VARIABLE} to your key first.`)
  if (model.contextTokens === undefined) {
    printError(
      "The model's context length is unknown, so the agent may compact too late. Set contextTokens on the model.",
    )
  }
}

function originOf({ host = '127.0.0.1', port = 8787 }: Config): string {
  if (port === 0)
    throw new CachemeterError('invalid_config', 'the settings have port 0, so the address is not known: give --url')
  // An address that stands for all is none to connect to.
  const reached = host === '0.0.0.0' || host === '::' ? '127.0.0.1' : host
  return `http://${reached.includes(':') ? `[${reached}]` : reached}:${port}`
}
