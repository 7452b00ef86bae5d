const HEAD_END = '\r\n\r\n'
const LAST_CHUNK = '\r\n0\r\n\r\n'

/**
 * Finds where each HTTP/1.1 message ends, without keeping its body. `node:http` would cost the load generator and the
 * engine more than the proxy between them, and they share the machine with it.
 */
export function onMessages(heard: (head: string) => void): (data: Buffer) => void {
  let pending: Buffer | undefined
  let head: string | undefined
  let remaining = 0
  let tail = ''
  return (data) => {
    if (head === undefined) {
      if (pending) data = Buffer.concat([pending, data])
      const end = data.indexOf(HEAD_END)
      pending = end < 0 ? data : undefined
      if (end < 0) return
      head = data.toString('latin1', 0, end)
      remaining = /^transfer-encoding: *chunked/im.test(head)
        ? Infinity
        : Number(/^content-length: *(\d+)/im.exec(head)?.[1] ?? 0)
      tail = ''
      data = data.subarray(end + HEAD_END.length)
    }
    remaining -= data.length
    if (remaining === Infinity)
      tail = (tail + data.toString('latin1', Math.max(0, data.length - LAST_CHUNK.length))).slice(-LAST_CHUNK.length)
    if (remaining > 0 && tail !== LAST_CHUNK) return
    const finished = head
    head = undefined
    heard(finished)
  }
}

export function chunk(text: string): string {
  return `${Buffer.byteLength(text).toString(16)}\r\n${text}\r\n`
}
