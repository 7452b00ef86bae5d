import { connect } from 'node:net'
import type { Growing } from './requests.ts'
import { onMessages } from './wire.ts'

export interface Destination {
  readonly port: number
  readonly headers: Readonly<Record<string, string>>
}

/**
 * Sends each conversation's follow-ups one after another, all conversations at once, until the time is over. Gives how
 * many were answered. Any status but 200 is a failure.
 */
export async function sendFollowUps(to: Destination, conversations: readonly Growing[], ms: number): Promise<number> {
  const headers = Object.entries({ host: `127.0.0.1:${to.port}`, 'content-type': 'application/json', ...to.headers })
  const head = `POST /v1/chat/completions HTTP/1.1\r\n${headers.map(([name, value]) => `${name}: ${value}\r\n`).join('')}`
  const deadline = performance.now() + ms
  let answered = 0

  const converse = (conversation: Growing): Promise<void> =>
    new Promise((resolve, reject) => {
      const socket = connect({ host: '127.0.0.1', port: to.port, noDelay: true })
      const ask = (): void => {
        const pieces = conversation.next()
        socket.cork()
        socket.write(`${head}content-length: ${pieces.reduce((sum, { length }) => sum + length, 0)}\r\n\r\n`)
        for (const piece of pieces) socket.write(piece)
        socket.uncork()
      }
      const heard = (reply: string): void => {
        answered++
        if (!reply.startsWith('HTTP/1.1 200')) socket.destroy(new Error(`The reply was ${reply}`))
        else if (performance.now() < deadline) ask()
        else socket.end(resolve)
      }
      socket.on('connect', ask).on('data', onMessages(heard)).on('error', reject)
      socket.on('close', () => reject(new Error('The connection was closed before its reply was whole')))
    })

  await Promise.all(conversations.map(converse))
  return answered
}
