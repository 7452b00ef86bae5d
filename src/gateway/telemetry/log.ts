import { pino, stdTimeFunctions } from 'pino'
import { CachemeterError } from '../../errors.ts'
import type { GatewayLog } from '../options.ts'
import type { LogLevel } from '../settings.ts'
import { LogOutput } from './log-output.ts'

const DEEPEST_CAUSE = 4

/** JSON lines on standard output or error. It never throws and never blocks. */
export function createLog(level: LogLevel, descriptor: 1 | 2): GatewayLog & { level: string } {
  const options = { level, timestamp: stdTimeFunctions.isoTime, formatters: { level: (level: string) => ({ level }) } }
  const describeLoss = (lines: number): string =>
    `${JSON.stringify({ level: 'warn', time: new Date(), lines, msg: 'log lines dropped' })}\n`
  return pino(options, new LogOutput(descriptor, describeLoss))
}

/** A failure without its messages, since a parser's or an engine's own words can quote the prompt. */
export function describeFailure(error: unknown): object {
  const causes: string[] = []
  let last = error
  for (let cause = error; cause instanceof Error && causes.length < DEEPEST_CAUSE; cause = cause.cause) {
    causes.push(String((cause as NodeJS.ErrnoException).code ?? cause.name))
    last = cause
  }
  const known = error instanceof CachemeterError && error.code !== 'internal'
  if (known) return { status: error.status, code: error.code, cause: causes.slice(1).join(', ') || undefined }
  return { status: 500, code: 'internal', cause: causes.join(', '), stack: framesOf(last) }
}

function framesOf(error: unknown): string[] {
  if (!(error instanceof Error)) return []
  const { stack = '', message } = error
  const start = stack.indexOf(message)
  return start < 0 ? [] : (stack.slice(start + message.length).match(/(?<=^ +at ).+/gm) ?? [])
}

/** A caller's mistake is routine. An engine's or a store's fault is a warning, and our own an error. */
export function logFailure(log: GatewayLog, fields: object, error: unknown): void {
  const status = error instanceof CachemeterError ? error.status : 500
  const level = status < 500 ? 'info' : status === 500 ? 'error' : 'warn'
  log[level]({ ...fields, ...describeFailure(error) }, status < 500 ? 'request refused' : 'request failed')
}
