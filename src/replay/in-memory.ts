import { CachemeterError } from '../errors.ts'
import { invalid } from '../json/path.ts'
import { isObject } from '../json/values.ts'
import { ImportContext } from './import/context.ts'
import { readEntry } from './import/entry.ts'
import type { LoggedRequest, LogProblem } from './import/read.ts'
import { turnsOf } from './import/turns.ts'
import { replaySource } from './replay.ts'
import type { ReplaySettings } from './replay-requests.ts'
import type { Report } from './report/report.ts'

/** A request's place in a report is this name, and its number from 1. */
const FILE = 'requests'

/** A bad request is an error here, where a test would otherwise pass on the rest. */
export function replayInMemory(requests: Iterable<unknown>, settings: ReplaySettings): Promise<Report> {
  if (typeof requests !== 'object' || !requests?.[Symbol.iterator] || ArrayBuffer.isView(requests)) {
    throw invalid(['requests'], 'must be a list of request bodies or log lines')
  }
  if (!isObject(settings)) throw invalid(['options'], 'must be an object')
  const { endpoint, turns, spacingSeconds, onFixed, ...meter } = settings as ReplaySettings
  if (spacingSeconds !== undefined && !(Number.isFinite(spacingSeconds) && spacingSeconds >= 0)) {
    throw invalid(['spacingSeconds'], 'must be a number of seconds, zero or more')
  }
  if (onFixed !== undefined && typeof onFixed !== 'function') throw invalid(['onFixed'], 'must be a function')

  const logged = [...requests].flatMap((request, index): LoggedRequest[] => {
    const place = { file: FILE, line: index + 1, bytes: 0 }
    try {
      const entry = readEntry(request, { endpoint })
      return (turns ? [...turnsOf(entry)] : [entry]).map((turn) => ({ ...turn, ...place }))
    } catch (error) {
      throw error instanceof CachemeterError ? refusal({ ...place, problem: error.message }) : error
    }
  })
  if (logged.length === 0) throw invalid(['requests'], 'must hold a request')
  const onProblem = (problem: LogProblem): never => {
    throw refusal(problem)
  }
  const source = {
    size: 0,
    context: new ImportContext(),
    assumptions: () => [],
    promptAt: async () => undefined,
    *read() {
      yield* logged
    },
  }
  return replaySource(source, { meter, spacingSeconds, onFixed, onProblem })
}

function refusal({ line, problem }: LogProblem): CachemeterError {
  const param = `${FILE}[${line - 1}]`
  return new CachemeterError('invalid_request', `${param}: ${problem}`, { param })
}
