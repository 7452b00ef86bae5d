import { type FileHandle, open } from 'node:fs/promises'
import { CachemeterError, messageOf } from '../../errors.ts'
import { jsonObject, stringify } from '../../json/values.ts'
import type { Endpoint } from '../../prompt/conversation.ts'

export interface LoggedCall {
  endpoint: Endpoint
  /** JSON on one line. */
  request: string
  usage: object | null
  /** What served the call, where the request does not tell. */
  response: object | undefined
  at: number
  /** When the reply's headers came. */
  replyAt?: number | undefined
  tenant: string
}

const OWNER_ONLY = 0o600
const GROUP_AND_OTHERS = 0o077
const LINE_FEED = 0x0a

const isoTime = (at: number): string => stringify(new Date(at).toISOString())

export function logLine({ endpoint, request, usage, response, at, replyAt, tenant }: LoggedCall): string {
  const line = jsonObject({
    endpoint: stringify(endpoint),
    request,
    usage: stringify(usage),
    response: response && stringify(response),
    time: isoTime(at),
    replyTime: replyAt === undefined ? undefined : isoTime(replyAt),
    tenant: stringify(tenant),
  })
  return `${line}\n`
}

/**
 * Appends to a file that only its owner can read. The file is opened each time, so it can be rotated or removed, and
 * the text goes in one write, so several processes can share it.
 */
export async function appendPrivately(path: string, text: string): Promise<void> {
  let file: FileHandle | undefined
  try {
    file = await open(path, 'a+', OWNER_ONLY)
    const stats = await file.stat()
    if (stats.isFile() && stats.mode & GROUP_AND_OTHERS) await file.chmod(OWNER_ONLY)
    // A line that a crash cut short must not take the next one with it.
    const unfinished = stats.isFile() && stats.size > 0 && (await byteAt(file, stats.size - 1)) !== LINE_FEED
    const bytes = Buffer.from(unfinished ? `\n${text}` : text)
    for (let done = 0; done < bytes.length; ) done += (await file.write(bytes, done)).bytesWritten
  } catch (cause) {
    throw new CachemeterError('unavailable', `cannot write the log: ${messageOf(cause)}`, { param: 'log', cause })
  } finally {
    await file?.close()
  }
}

async function byteAt(file: FileHandle, position: number): Promise<number | undefined> {
  return (await file.read(Buffer.alloc(1), 0, 1, position)).buffer[0]
}
