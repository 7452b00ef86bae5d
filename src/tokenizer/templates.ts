import { join, resolve } from 'node:path'
import { CachemeterError, messageOf } from '../errors.ts'
import { expandHome, FILES, isObject, type JsonObject, kindOf, readObject, readText } from './files.ts'
import type { TokenizerParts } from './types.ts'

type Templates = TokenizerParts['templates']

/** A model's templates: its `.jinja` files, else those in its tokenizer's settings, else its processor's. */
export async function readTemplates(folder: string, config: JsonObject): Promise<Templates> {
  const [main, toolUse] = await Promise.all([FILES.template, FILES.toolTemplate].map((f) => readText(join(folder, f))))
  if (main !== undefined || toolUse !== undefined) return present(main, toolUse)
  return declared(config.chat_template ?? (await readObject(join(folder, FILES.processorTemplate))).chat_template)
}

/** `chat_template` is one template, or several with names. */
function declared(setting: unknown): Templates {
  const named = Array.isArray(setting)
    ? Object.fromEntries(setting.filter(isObject).map((entry) => [entry.name, entry.template]))
    : setting
  return isObject(named) ? present(named.default, named.tool_use) : present(named, undefined)
}

function present(main: unknown, toolUse: unknown): Templates {
  return { ...(typeof main === 'string' && { default: main }), ...(typeof toolUse === 'string' && { toolUse }) }
}

/** Every named special token of a model, such as `bos_token` or `image_token`, by its spelling. */
export async function readTemplateVariables(folder: string, config: JsonObject): Promise<Record<string, string>> {
  // transformers reads the older file only for models saved before `added_tokens_decoder` existed.
  const older = 'added_tokens_decoder' in config ? {} : await readObject(join(folder, FILES.specialTokens))
  const settings = { ...config, ...older }
  const named = Object.entries(settings).filter(([name]) => name.endsWith('_token'))
  const extra = isObject(settings.extra_special_tokens) ? Object.entries(settings.extra_special_tokens) : []
  const spelled = [...named, ...extra].map(([name, token]) => [name, isObject(token) ? token.content : token])
  return Object.fromEntries(spelled.filter(([, spelling]) => typeof spelling === 'string'))
}

/**
 * Reads a model's `chatTemplate` setting: Jinja source itself, or the path of a `.jinja` file or of a JSON file with a
 * `chat_template`.
 *
 * @example
 * const source = await readTemplate('./templates/qwen3.jinja')
 */
export async function readTemplate(source: string): Promise<string> {
  if (/\{[{%]/.test(source)) return source
  try {
    return await readTemplateFile(resolve(expandHome(source)))
  } catch (cause) {
    const message = `chat template ${JSON.stringify(source)}: ${messageOf(cause)}`
    throw new CachemeterError('invalid_template', message, { cause })
  }
}

async function readTemplateFile(path: string): Promise<string> {
  if ((await kindOf(path)) !== 'file') throw new Error(`it is not Jinja source, and there is no file at ${path}`)
  if (!/\.json$/i.test(path)) {
    const text = (await readText(path)) ?? ''
    if (/\{[{%]/.test(text)) return text
    throw new Error('the file holds no Jinja tag, or is not saved as UTF-8')
  }
  const { default: main, toolUse } = declared((await readObject(path)).chat_template)
  if (main === undefined) throw new Error('the file has no default "chat_template"')
  if (toolUse === undefined) return main
  // Jinja drops one newline from the end of a whole template, and none from the end of a branch.
  const [plain, withTools] = [main, toolUse].map((template) => template.replace(/\r?\n$/, ''))
  return `{% if tools is defined and tools is not none +%}${withTools}{%+ else +%}${plain}{%+ endif %}`
}
