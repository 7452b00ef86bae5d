/** A pino logger fits. No prompt text is passed to it. */
export interface GatewayLog {
  debug(fields: object, message: string): void
  info(fields: object, message: string): void
  warn(fields: object, message: string): void
  error(fields: object, message: string): void
}

/** A log whose failure loses only the line. */
export function neverThrowing<Log, Level extends keyof Log>(log: Log, levels: readonly Level[]): Pick<Log, Level> {
  const guarded = levels.map((level) => [
    level,
    (...line: unknown[]): void => {
      try {
        const written = (log[level] as (...line: unknown[]) => unknown)(...line)
        if (written instanceof Promise) written.catch(() => {})
      } catch {
        // There is nowhere left to say so.
      }
    },
  ])
  return Object.fromEntries(guarded)
}
