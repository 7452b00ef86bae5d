import type { ChatTemplate } from '#binding'
import { callNative, native } from '../native/index.ts'
import type { LaterSystem } from '../prompt/messages.ts'
import { type LoadedTokenizer, readTemplate } from '../tokenizer/index.ts'

export interface Templates {
  readonly plain: ChatTemplate
  readonly withTools: ChatTemplate
}

export async function loadTemplates(
  own: string | undefined,
  tokenizer: LoadedTokenizer,
): Promise<Templates | undefined> {
  const sources = own === undefined ? tokenizer.templates : { default: await readTemplate(own), toolUse: undefined }
  if (sources.default === undefined) return undefined
  const compile = (source: string): ChatTemplate => callNative(() => new native.ChatTemplate(source))
  const plain = compile(sources.default)
  return { plain, withTools: sources.toolUse === undefined ? plain : compile(sources.toolUse) }
}

/** Tries the template on a system message in mid-conversation, to see how one keeps its place. */
export function findLaterSystem(templates: Templates | undefined, tokenizer: LoadedTokenizer): LaterSystem {
  if (!templates) return 'user'
  const keepsPlace = (role: string): boolean => {
    const roles = ['system', 'user', 'assistant', role, 'user']
    const messages = roles.map((role, index) => ({ role, content: `probe-${index}` }))
    try {
      const text = templates.plain.render(JSON.stringify({ ...tokenizer.templateVariables, messages }))
      return text.match(/probe-[1-4]/g)?.join() === 'probe-1,probe-2,probe-3,probe-4'
    } catch {
      return false
    }
  }
  return keepsPlace('system') ? 'system' : keepsPlace('user') ? 'user' : 'joined'
}
