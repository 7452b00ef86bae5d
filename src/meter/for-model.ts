import type { Conversation, OtherPart, Part } from '../prompt/conversation.ts'
import type { Model } from './models.ts'

/** Ollama refuses any other. */
const OLLAMA_EFFORTS = new Set(['"none"', '"low"', '"medium"', '"high"'])

const setsEffort = (part: Part): part is OtherPart => part.kind === 'other' && part.effort !== undefined

/** The conversation with the settings that its engine is sent: the latest effort, and nothing that the model lacks. */
export function forModel(conversation: Conversation, { engine, policy, modalities }: Model): Conversation {
  const { endpoint, system, messages, settings } = conversation
  let { effort, images } = settings
  // A provider reads an effort among the messages where it stands, and keeps the prefix before it.
  if (endpoint !== 'chat' && policy.servedBy === 'engine') {
    effort = (messages.findLast(setsEffort) ?? system.findLast(setsEffort))?.effort ?? effort
  }
  if (engine.thinks === false || (engine.kind === 'ollama' && !OLLAMA_EFFORTS.has(effort?.json ?? '')))
    effort = undefined
  if (modalities?.includes('image') === false) images = undefined
  if (effort === settings.effort && images === settings.images) return conversation
  const { effort: _, images: __, ...others } = settings
  return { ...conversation, settings: { ...others, ...(effort && { effort }), ...(images && { images }) } }
}
