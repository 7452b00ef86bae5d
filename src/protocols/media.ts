import { invalid, type Path } from '../json/path.ts'
import type { JsonObject } from '../json/values.ts'
import type { MediaSource } from '../prompt/conversation.ts'
import { textAt } from './fields.ts'

const BASE64_URL = /^data:([^,;]{0,255})[^,]{0,255};base64,/i

/** A data URL reads as the base64 source that it equals. */
export function urlSource(url: string): MediaSource {
  const head = BASE64_URL.exec(url)
  return head
    ? { type: 'base64', mediaType: head[1] ?? '', data: url.slice(head[0].length) }
    : { type: 'url', data: url }
}

/** A file as both OpenAI formats give it. `file_data` is a data URL or bare base64. */
export function fileSource(file: JsonObject, path: Path): MediaSource {
  const data = textAt(file, 'file_data', path)
  if (data.startsWith('data:')) return urlSource(data)
  if (data) return { type: 'base64', mediaType: 'application/octet-stream', data }
  const url = textAt(file, 'file_url', path)
  if (url) return urlSource(url)
  const id = textAt(file, 'file_id', path)
  if (id) return { type: 'id', data: id }
  throw invalid(path, 'must have file_data, file_url or file_id')
}

export function audioSource(audio: JsonObject, path: Path): MediaSource {
  return { type: 'base64', mediaType: `audio/${textAt(audio, 'format', path)}`, data: textAt(audio, 'data', path) }
}

/** What stands before a source's data in its URL. */
export function urlOpening(source: MediaSource): string {
  return source.type === 'base64' ? `data:${source.mediaType};base64,` : ''
}
