import { Command } from 'commander'
import { CachemeterError } from '../errors.ts'
import { formatCount } from '../html/format.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import { readRequest } from '../protocols/read.ts'
import type { Explanation } from '../replay/explain.ts'
import { explainEntries } from '../replay/explain-requests.ts'
import type { LogEntry } from '../replay/import/entry.ts'
import { LogFile } from '../replay/import/file.ts'
import { formatPlace, readRequests } from '../replay/import/read.ts'
import { atPlace, describeLoss, titleOf } from '../replay/report/wording.ts'
import { addModelFlags, endpointOption, type ModelFlags, meterOptionsFrom, parseSeconds } from './flags/model.ts'
import { assumptionLines, detail, excerptLines, styled } from './print/miss-text.ts'
import { print, printJson } from './print/output.ts'

interface Flags extends ModelFlags {
  endpoint?: Endpoint
  model?: string
  gap?: number
  json?: boolean
}

export function command(): Command {
  const explain = new Command('explain')
    .summary('say why one request missed the cache after another')
    .description(
      'Says why the second request misses the prefix that the first one cached. Given one request, lists what is likely to cause misses.',
    )
    .argument('<before>', 'a request body or a log line; or a file that holds both requests')
    .argument('[after]', 'the request that followed it')
    .option(
      '--gap <duration>',
      'the time between the two requests, such as 10m (default: from their logged times, or 0)',
      parseSeconds,
    )
    .addOption(endpointOption())
    .option('--model <name>', 'the model of requests that do not name one')
    .option('--json', 'print one JSON document')
  return addModelFlags(explain)
    .addHelpText(
      'after',
      `
Examples:
  cachemeter explain first.json second.json
  cachemeter explain request.json`,
    )
    .action(run)
}

async function run(before: string, after: string | undefined, flags: Flags): Promise<void> {
  const { models } = await meterOptionsFrom(flags)
  const [first, second] =
    after === undefined
      ? await read(before, 2, flags)
      : [(await read(before, 1, flags))[0], (await read(after, 1, flags))[0]]
  const explanation = await explainEntries(first, second, { models, gapSeconds: flags.gap })
  if (flags.json) printJson(explanation)
  else print(formatExplanation(explanation, second !== undefined))
}

/** Each request is read here too, so that an error can name its file. */
async function read(path: string, most: number, { endpoint, model }: Flags): Promise<[LogEntry, ...LogEntry[]]> {
  const requests = await readRequests(await LogFile.open(path), most, { endpoint, model })
  for (const request of requests) {
    try {
      readRequest(request.endpoint, request.body)
    } catch (cause) {
      if (!(cause instanceof CachemeterError)) throw cause
      throw new CachemeterError(cause.code, `${formatPlace(request)}: ${cause.message}`, { cause })
    }
  }
  return requests
}

function formatExplanation({ causes, input, cacheRead, fix, assumptions }: Explanation, compared: boolean): string {
  const verdict = compared
    ? `The second request reads ${formatCount(cacheRead)} of its ${formatCount(input)} tokens from the cache.`
    : `The request has ${formatCount(input)} tokens.${causes.length > 0 ? ' These may make the next request miss the cache:' : ''}`
  const lines = causes.flatMap((miss, index) => [
    `${index + 1}. ${styled('bold', titleOf(miss.cause))}: ${compared ? '' : 'up to '}${describeLoss(miss)}`,
    detail('cause', `${miss.cause}${atPlace(miss)}`),
    ...excerptLines(miss),
    detail('fix', miss.fix),
  ])
  return [verdict, '', ...(lines.length > 0 ? lines : [fix]), ...assumptionLines(assumptions)].join('\n')
}
