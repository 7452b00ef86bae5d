// undici keeps the connections, TLS and headers. The body of an event stream is read here, straight from the socket:
// its way through a Readable, llhttp and undici's handlers costs each token half as much again as all the rest.
import type { Socket } from 'node:net'
import { buildConnector, Client, type Dispatcher } from 'undici'

/** Takes the body of an event stream in undici's place. Pass one to `dispatch` as `streamReader`. */
export interface StreamReceiver {
  /** Gives the socket, which is to be paused and resumed directly. */
  takeOver(socket: Socket): void
  /** `bytes` are overwritten once this returns. */
  receive(bytes: Buffer): void
}

/** Every socket reads into this, since each read is dealt with before the next. */
const READ_BUFFER = Buffer.allocUnsafeSlow(64 * 1024)
const HEAD_END = '\r\n\r\n'
const CHUNKED_EVENTS =
  /^HTTP\/1\.1 200 (?=.*\ntransfer-encoding: *chunked *\r)(?=.*\ncontent-type: *text\/event-stream)(?!.*\ncontent-length:)/is
const [CR, LF, SEMICOLON] = [13, 10, 59]
const MAX_CHUNK_BYTES = 2 ** 32

/** A connection that hands chunked event streams to their requests' `streamReader`. It has one request at a time. */
export class TappedClient extends Client {
  readonly #tap: Tap

  constructor(origin: string | URL, connectOptions: buildConnector.BuildOptions) {
    const tap = new Tap()
    const onread = { buffer: READ_BUFFER, callback: (length: number) => tap.read(length) }
    const connector = buildConnector({ ...connectOptions, onread } as buildConnector.BuildOptions)
    super(origin, {
      connect: (options, done) =>
        connector(options, (...result) => {
          if (result[1]) tap.socket = result[1]
          done(...result)
        }),
    })
    this.#tap = tap
  }

  override dispatch(
    options: Dispatcher.DispatchOptions & { streamReader?: StreamReceiver },
    handler: Dispatcher.DispatchHandler,
  ): boolean {
    this.#tap.expect(options.streamReader)
    return super.dispatch(options, handler)
  }
}

/** Where the next byte stands: before the reply, in what undici reads, or in a chunk's size, extension, data or end. */
type Place = 'head' | 'passing' | 'size' | 'extension' | 'data' | 'end'

/** undici gets such a reply's head and its last chunk, and so sees an empty body. */
class Tap {
  socket: Socket | undefined
  #receiver: StreamReceiver | undefined
  #place: Place = 'passing'
  /** The chunk's size as far as it is read, and then how much of its data is to come. -1 before its first digit. */
  #size = -1

  expect(receiver: StreamReceiver | undefined): void {
    this.#receiver = receiver
    this.#place = receiver ? 'head' : 'passing'
    this.#size = -1
  }

  /** False stops the reading, until undici has caught up. */
  read(length: number): boolean {
    if (this.#place === 'passing') return this.#pass(0, length)
    if (this.#place !== 'head') return this.#decode(0, length)
    // A head that does not come in one read is left to undici, with its body.
    const end = READ_BUFFER.subarray(0, length).indexOf(HEAD_END) + HEAD_END.length
    if (end < HEAD_END.length || !CHUNKED_EVENTS.test(READ_BUFFER.toString('latin1', 0, end)))
      return this.#letGo('', 0, length)
    this.#pass(0, end)
    this.#place = 'size'
    this.#receiver?.takeOver(this.socket as Socket)
    return this.#decode(end, length)
  }

  /** The data of several chunks is moved together, so that one read makes one write to the client. */
  #decode(from: number, length: number): boolean {
    let [start, end, at] = [0, 0, from]
    let outcome: 'more' | 'last' | 'malformed' = 'more'
    while (at < length && outcome === 'more') {
      if (this.#place !== 'data') {
        outcome = this.#frame(READ_BUFFER[at++] as number)
        continue
      }
      const taken = Math.min(this.#size, length - at)
      if (end === 0) start = end = at
      else READ_BUFFER.copyWithin(end, at, at + taken)
      end += taken
      at += taken
      this.#size -= taken
      if (this.#size === 0) this.#place = 'end'
    }
    if (end > start) this.#receiver?.receive(READ_BUFFER.subarray(start, end))
    // undici fails the request on what is not a chunk's size.
    return outcome === 'more' || this.#letGo(outcome === 'last' ? '0\r\n' : '?', at, length)
  }

  #frame(byte: number): 'more' | 'last' | 'malformed' {
    if (byte === LF && this.#place === 'end') {
      this.#place = 'size'
      this.#size = -1
    } else if (byte === LF) {
      if (this.#size <= 0) return this.#size === 0 ? 'last' : 'malformed'
      this.#place = 'data'
    } else if (byte === CR || this.#place === 'extension') return 'more'
    else if (this.#place === 'end') return 'malformed'
    else if (byte === SEMICOLON) this.#place = 'extension'
    else {
      const digit = hexValue(byte)
      this.#size = Math.max(this.#size, 0) * 16 + digit
      if (digit < 0 || this.#size > MAX_CHUNK_BYTES) return 'malformed'
    }
    return 'more'
  }

  #letGo(first: string, from: number, length: number): boolean {
    this.#place = 'passing'
    this.#receiver = undefined
    if (first) this.socket?.push(Buffer.from(first))
    return from === length || this.#pass(from, length)
  }

  #pass(from: number, length: number): boolean {
    return this.socket?.push(Buffer.from(READ_BUFFER.subarray(from, length))) ?? true
  }
}

function hexValue(byte: number): number {
  const letter = (byte | 0x20) - 0x61
  return byte >= 0x30 && byte <= 0x39 ? byte - 0x30 : letter >= 0 && letter < 6 ? letter + 10 : -1
}
