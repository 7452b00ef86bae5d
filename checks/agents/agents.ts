// How each agent is installed, given its settings and run, and how a model calls its tools.
import { execFileSync } from 'node:child_process'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { LLAMA_FOLDER, startLlama } from '../../__test__/services/support/llama.ts'
import { CACHE } from '../../__test__/services/support/python.ts'

export type Call = [tool: string, input: object]

export interface Agent {
  readonly package: string
  /** Where `connect`'s output goes, from the home folder. Left out: it is for the shell. */
  readonly settingsFile?: string
  /** Only what turns off updates, telemetry and questions. */
  readonly env: Record<string, string>
  command(prompt: string, resume: boolean): string[]
  /** `tools` are the names that the engine was sent. */
  shell(command: string, tools: string[]): Call
  image(path: string, tools: string[]): Call
  pdf(path: string, tools: string[]): Call
  /** Whether a line of its JSON output tells the user of an error. A tool's failure is for the model. */
  isError(event): boolean
}

const FOLDER = join(CACHE, 'agents')
export const AGENT_PATH = `${FOLDER}/node_modules/.bin:${FOLDER}/node/bin:/usr/bin:/bin`

/** Some of Codex's models reach every tool through a script. */
function codexCall(tool: string, input: object, tools: string[]): Call {
  if (tools.includes(tool)) return [tool, input]
  const call = `await tools.${tool}(${JSON.stringify(input)})`
  return ['exec', { input: tool === 'view_image' ? `image(${call})` : `text(${call})` }]
}

const failedResult = (event): boolean => event.type === 'result' && event.is_error

export const AGENTS: Record<string, Agent> = {
  'claude-code': {
    package: '@anthropic-ai/claude-code@2.1',
    env: { CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1', DISABLE_AUTOUPDATER: '1' },
    command: (prompt, resume) => [
      ...['claude', '-p', prompt, '--output-format', 'stream-json', '--verbose', ...(resume ? ['--continue'] : [])],
      ...['--permission-mode', 'default', '--allowedTools', 'Bash(cat:*),Read,Agent,ToolSearch,CronList'],
    ],
    shell: (command) => ['Bash', { command }],
    image: (file_path) => ['Read', { file_path }],
    pdf: (file_path) => ['Read', { file_path }],
    isError: (event) => failedResult(event) || event.subtype === 'api_retry' || Boolean(event.error),
  },
  codex: {
    package: '@openai/codex@0.177',
    settingsFile: '.codex/config.toml',
    env: {},
    command: (prompt, resume) => [
      ...['codex', 'exec', '--json', '--skip-git-repo-check', '--sandbox', 'read-only'],
      ...['-c', 'analytics.enabled=false', '-c', 'check_for_update_on_startup=false'],
      // Its idle timer is five minutes otherwise.
      ...[
        '-c',
        'model_providers.cachemeter.stream_idle_timeout_ms=18000',
        ...(resume ? ['resume', '--last'] : []),
        prompt,
      ],
    ],
    shell: (cmd, tools) => codexCall('exec_command', { cmd }, tools),
    image: (path, tools) => codexCall('view_image', { path }, tools),
    pdf: (path, tools) => codexCall('exec_command', { cmd: `cat ${path}` }, tools),
    isError: (event) => event.type === 'error' || event.type === 'turn.failed',
  },
  opencode: {
    package: 'opencode-ai@1.19',
    settingsFile: 'project/opencode.json',
    env: Object.fromEntries(
      ['AUTOUPDATE', 'MODELS_FETCH', 'DEFAULT_PLUGINS', 'LSP_DOWNLOAD'].map((name) => [
        `OPENCODE_DISABLE_${name}`,
        '1',
      ]),
    ),
    command: (prompt, resume) => ['opencode', 'run', '--format', 'json', ...(resume ? ['--continue'] : []), prompt],
    shell: (command) => ['bash', { command, description: 'Reads a page' }],
    image: (filePath) => ['read', { filePath }],
    pdf: (filePath) => ['read', { filePath }],
    isError: (event) => event.type === 'error',
  },
  'qwen-code': {
    package: '@qwen-code/qwen-code@0.24',
    settingsFile: '.qwen/settings.json',
    env: { QWEN_USAGE_STATISTICS_ENABLED: 'false' },
    command: (prompt, resume) => [
      'qwen',
      '-p',
      prompt,
      '--yolo',
      '-o',
      'stream-json',
      ...(resume ? ['--continue'] : []),
    ],
    shell: (command) => ['run_shell_command', { command, is_background: false }],
    image: (file_path) => ['read_file', { file_path }],
    pdf: (file_path) => ['read_file', { file_path }],
    isError: (event) => failedResult(event) || JSON.stringify(event).includes('API Error'),
  },
}

/** The agents need a newer Node than the project does. */
export async function install(withModel: boolean): Promise<void> {
  const run = (program: string, ...args: string[]) =>
    execFileSync(program, args, {
      stdio: 'inherit',
      env: { ...process.env, PATH: `${FOLDER}/node/bin:${process.env.PATH}` },
    })
  if (!existsSync(join(FOLDER, 'node/bin/node'))) {
    run(
      'micromamba',
      'create',
      '--yes',
      '--quiet',
      '--prefix',
      join(FOLDER, 'node'),
      '--channel',
      'conda-forge',
      'nodejs=24',
      'ripgrep',
    )
  }
  if (!existsSync(join(FOLDER, 'package-lock.json'))) {
    run(
      'npm',
      'install',
      '--prefix',
      FOLDER,
      '--no-audit',
      '--no-fund',
      ...Object.values(AGENTS).map((agent) => agent.package),
    )
  }
  if (withModel && !existsSync(join(LLAMA_FOLDER, 'model.gguf'))) await (await startLlama()).service.stop()
}
