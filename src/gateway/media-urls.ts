// An engine fetches whatever a media URL names, from inside the operator's network, and resolves and redirects by
// itself. No check made here could say where that ends, so only data and the hosts that the operator lists are passed.
import { CachemeterError } from '../errors.ts'
import { formatPath, type Path } from '../json/path.ts'
import { type Conversation, isMedia, type Part } from '../prompt/conversation.ts'

/** Only what every parser reads alike: no user, escape, backslash or space before the path. */
const PLAIN_URL = /^(https?):\/\/([a-z\d.-]+|\[[a-f\d:]+\])(?::(\d{1,5}))?(?:[/?][^\s\p{Cc}]*)?$/iu
const DATA_URL = /^data:/
const BASE64_START = /^[\w+/=\s-]*$/
/** Members of an engine's own content blocks that no engine fetches, and those that hold base64. */
const WORDS = new Set([
  'type',
  'text',
  'thinking',
  'detail',
  'format',
  'uuid',
  'mode',
  'ttl',
  'name',
  'media_type',
  'mime_type',
])
const ENCODED = /^data$|embeds$/
/** Engines' own fields for media beside the messages. */
const MEDIA_FIELDS = ['images', 'image_data', 'video_data', 'audio_data']

/** Keeps a tenant from reaching the operator's network or disk through the engine. */
export class MediaGuard {
  readonly #hosts: readonly string[]
  /** A conversation repeats its parts on every turn, and a block can be megabytes. */
  readonly #passed = new WeakSet<Part>()

  constructor(hosts: readonly string[] = []) {
    this.#hosts = hosts.map((host) => host.toLowerCase())
  }

  check({ endpoint, system, messages, body }: Conversation): void {
    // Only Chat passes on blocks and fields that it does not know.
    const passesOthers = endpoint === 'chat'
    for (const part of system) this.#checkPart(part, passesOthers)
    for (const part of messages) this.#checkPart(part, passesOthers)
    if (passesOthers) for (const key of MEDIA_FIELDS) this.#checkValue(body.value[key], key, [key])
  }

  allows(url: string): boolean {
    if (DATA_URL.test(url)) return true
    const [, scheme, name, port] = PLAIN_URL.exec(url) ?? []
    if (!name) return false
    const usual = scheme?.toLowerCase() === 'https' ? '443' : '80'
    const spellings = [`${name}:${port ?? usual}`, ...((port ?? usual) === usual ? [name] : [])]
    return spellings.some((spelling) => this.#hosts.some((host) => isListedAs(host, spelling.toLowerCase())))
  }

  #checkPart(part: Part, passesOthers: boolean): void {
    if (isMedia(part)) {
      const { type, data } = part.source
      // No file reaches an engine.
      if (type === 'url' && part.kind !== 'file' && !this.allows(data)) throw refusal(part.path)
      // Audio is forwarded without a `data:` head, and llama.cpp takes a URL in its place.
      if (type === 'base64' && part.kind === 'audio') this.#checkValue(data, 'data', part.path)
    } else if (passesOthers && part.kind === 'other' && part.path[2] === 'content' && !this.#passed.has(part)) {
      this.#checkValue(JSON.parse(part.json), '', part.path)
      this.#passed.add(part)
    }
  }

  /** Of a block that we have no rule for, any text may be taken for a URL or a path. */
  #checkValue(value: unknown, key: string, path: Path): void {
    if (typeof value === 'string') {
      const harmless = WORDS.has(key) || (ENCODED.test(key) && BASE64_START.test(value.slice(0, 256)))
      if (!harmless && !this.allows(value)) throw refusal(path)
    } else if (typeof value === 'object' && value !== null) {
      const inherits = Array.isArray(value) || key.endsWith('embeds')
      for (const [name, inner] of Object.entries(value)) this.#checkValue(inner, inherits ? key : name, path)
    }
  }
}

function isListedAs(listed: string, host: string): boolean {
  return listed.startsWith('*') ? host.endsWith(listed.slice(1)) : listed === host
}

function refusal(path: Path): CachemeterError {
  const param = formatPath(path)
  const problem = `${param}: send media as a data: URL. This gateway passes on a link only to the hosts in its mediaHosts setting`
  return new CachemeterError('invalid_request', problem, { param })
}
