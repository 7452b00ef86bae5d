import type { Command } from 'commander'
import { CachemeterError } from '../../errors.ts'
import { baseUrl } from '../../gateway/settings.ts'
import { checkSettings } from '../../meter/schema.ts'
import { type Config, readConfig } from '../config.ts'

export interface EngineFlags {
  config?: string
  upstream?: string[]
}

const KEY_VARIABLE = 'CACHEMETER_UPSTREAM_KEY'

export function addEngineFlags(command: Command, configHelp: string): Command {
  const collect = (url: string, urls: string[] = []): string[] => [...urls, url]
  return command
    .option('--config <file>', configHelp)
    .option('--upstream <url>', "the engine's base URL; repeat it for each replica", collect)
}

/** The file's settings, with the engine that the flags and the environment name. */
export async function readEngineSettings({ config: file, upstream: urls }: EngineFlags): Promise<Config> {
  if (file === undefined && urls === undefined) {
    throw new CachemeterError(
      'invalid_config',
      'name an engine with --upstream URL, or a file of settings with --config FILE',
    )
  }
  const config = file === undefined ? {} : await readConfig(file)
  for (const url of urls ?? []) checkSettings(baseUrl, url, ['--upstream'])
  const upstream = urls ? { ...config.upstream, urls } : config.upstream
  return {
    ...config,
    upstream: upstream && process.env[KEY_VARIABLE] ? { apiKeyEnv: KEY_VARIABLE, ...upstream } : upstream,
  }
}
