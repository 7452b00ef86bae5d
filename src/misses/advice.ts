import type { Section } from '../prompt/prompt.ts'
import type { Difference } from './difference.ts'

const move = (what: string, section: Section | undefined): string =>
  section === 'tools'
    ? `Take the ${what} out of the tool definition, and send it in the last message.`
    : `Move the ${what} to the last message, after all that stays the same.`

/** What to do about a difference between two requests. */
export function adviceFor({ cause, section, detail }: Pick<Difference, 'cause' | 'section' | 'detail'>): string {
  switch (cause) {
    case 'timestamp':
      return move('date and time', section)
    case 'identifier':
      return move('id', section)
    case 'key_order':
      return 'Write this JSON with the same key order and spacing every time.'
    case 'tools_reordered':
      return 'Send the tools in one fixed order, such as by name.'
    case 'tools_changed':
      return 'Send the same tool definitions in every request, and say in a message which of them apply.'
    case 'system_changed':
      return 'Keep the system prompt fixed, and send what varies in a message after it.'
    case 'history_trimmed':
      return 'Trim the history seldom and by a lot: each trim loses all that follows the cut.'
    case 'model_changed':
      return 'Keep a conversation on one model, since each model has a cache of its own.'
    case 'setting_changed':
      return detail === 'images'
        ? 'Adding the first image, or removing the last, starts a new prefix for the messages. Send images early.'
        : 'Keep this setting the same in requests that share a prefix.'
    default:
      return detail === 'reasoning'
        ? 'Send earlier reasoning back as it came. If you do, this model drops it at each new user turn.'
        : 'Send earlier messages exactly as they were first sent, and add to the end.'
  }
}

export function formatSeconds(seconds: number): string {
  const [size, unit] = seconds >= 3600 ? [3600, 'h'] : seconds >= 60 ? [60, 'm'] : [1, 's']
  return `${+(seconds / size).toPrecision(3)}${unit}`
}
