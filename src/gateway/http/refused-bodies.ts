import type { IncomingMessage } from 'node:http'
import { setImmediate as nextTurn } from 'node:timers/promises'

/** Resolves when the last body in line has had its turn. */
let turn: Promise<unknown> = Promise.resolve()

/**
 * Reads and drops the rest of a refused body, since many clients look at no reply until they have sent it all. Together,
 * such bodies get one chunk in each turn of the event loop: Node would read megabytes from every one.
 */
export function dropRest(request: IncomingMessage): void {
  request.resume().on('data', () => {
    request.pause()
    turn = turn.then(() => nextTurn()).then(() => request.resume())
  })
}
