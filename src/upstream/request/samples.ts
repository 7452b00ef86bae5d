// Small requests of our own, with which a template or an engine's counting route is tried out.
import { runSync } from '../../native/time-slices.ts'
import { engineMessages } from '../../prompt/messages.ts'
import { readRequest } from '../../protocols/read.ts'
import { type EnginePrompt, writePrompt } from './engine-prompt.ts'

export const says = (role: string, content: unknown): object => ({ role, content })

const FORECAST = {
  type: 'object',
  properties: { city: { type: 'string', description: 'Where' }, days: { type: 'integer', description: 'How long' } },
  required: ['city'],
}

export function sampleTool(name: string, parameters: object = FORECAST): object {
  return { type: 'function', function: { name, description: 'Gives the weather.', parameters } }
}

/** Mistral's templates want an id of nine letters and digits. */
export function sampleCall(name: string, number: number): { id: string } & Record<string, unknown> {
  const id = `call${String(number).padStart(5, '0')}`
  return { id, type: 'function', function: { name, arguments: '{"city":"Köln","days":2}' } }
}

/** Chat Completions messages and tools, as the engine would get them. */
export function samplePrompt(messages: readonly object[], tools?: readonly object[]): EnginePrompt {
  const conversation = readRequest('chat', { model: 'sample', messages, tools })
  return runSync(writePrompt(conversation, engineMessages(conversation.messages, { laterSystem: 'system' })))
}
