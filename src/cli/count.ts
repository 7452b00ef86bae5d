import { Command, Option } from 'commander'
import { CachemeterError } from '../errors.ts'
import { bodyTooLarge, MAX_BODY_BYTES } from '../json/limits.ts'
import { CacheMeter } from '../meter/meter.ts'
import { ANY_MODEL } from '../meter/models.ts'
import type { Endpoint } from '../prompt/conversation.ts'
import { LogFile, STANDARD_INPUT } from '../replay/import/file.ts'
import { readRequests } from '../replay/import/read.ts'
import { addTokenizerFlags, endpointOption, type ModelFlags, meterOptionsFrom } from './flags/model.ts'
import { print, printError, printJson } from './print/output.ts'

interface Flags extends ModelFlags {
  text?: string
  as?: 'text' | 'request'
  endpoint?: Endpoint
  model?: string
  ids?: boolean
  json?: boolean
}

interface Counted {
  kind: 'text' | 'request'
  count: number
  estimated: boolean
  tokens?: number[]
}

/** An object with a key that only a request has. Other JSON is text like any other, and a broken request an error. */
const LOOKS_LIKE_A_REQUEST = /^\s*(?:\[\s*)?\{(?=[\s\S]*"(?:messages|input)\\?"\s*:)/

export function command(): Command {
  const count = new Command('count')
    .summary('count the tokens of a text or a request')
    .description('Counts the tokens of a text, or of a request as the engine would.')
    .argument('[file]', 'a text file, or a request as JSON (default, or -: standard input)')
    .option('--text <text>', 'count this text')
    .addOption(
      new Option('--as <kind>', 'how to read the file (default: detected from its content)').choices([
        'text',
        'request',
      ]),
    )
    .addOption(endpointOption())
    .option('--model <name>', 'the model in --config, for a text or a request that names none')
    .option('--ids', "print a text's token ids")
    .option('--json', 'print one JSON document')
  return addTokenizerFlags(count)
    .addHelpText(
      'after',
      `
Examples:
  cachemeter count --text "How many tokens is this?"
  cachemeter count request.json --tokenizer HuggingFaceTB/SmolLM2-135M-Instruct`,
    )
    .action(run)
}

async function run(path: string | undefined, flags: Flags, self: Command): Promise<void> {
  if (flags.text !== undefined && path !== undefined) self.error('error: give a file or --text, not both')
  if (flags.text === undefined && path === undefined && process.stdin.isTTY) self.error('error: give a file or --text')
  const meter = await CacheMeter.open(await meterOptionsFrom(flags))
  const counted = await (flags.text === undefined
    ? countFile(meter, path ?? STANDARD_INPUT, flags)
    : countText(meter, flags.text, flags))
  if (flags.json) return printJson(counted)
  print(counted.tokens?.join(' ') ?? String(counted.count))
  if (counted.estimated && counted.kind === 'request') {
    printError(
      "this is an estimate: an exact count needs the model's --tokenizer and chat template, and a request without media",
    )
  }
}

async function countFile(meter: CacheMeter, path: string, flags: Flags): Promise<Counted> {
  const file = await LogFile.open(path)
  const text = await readText(file)
  if (flags.as === 'text' || (!flags.as && !LOOKS_LIKE_A_REQUEST.test(text))) return await countText(meter, text, flags)
  if (flags.ids) throw new CachemeterError('invalid_request', '--ids is for a text; add --as text to read this as one')
  const [request] = await readRequests(file, 1, { endpoint: flags.endpoint, model: flags.model ?? ANY_MODEL })
  return { kind: 'request', ...(await meter.countTokens(request)) }
}

async function countText(meter: CacheMeter, text: string, { model = ANY_MODEL, ids }: Flags): Promise<Counted> {
  const tokens = await meter.tokenize({ model, text })
  const estimated = meter.model(model).tokenizer.embedded
  return { kind: 'text', count: tokens.length, estimated, ...(ids && { tokens: [...tokens] }) }
}

async function readText(file: LogFile): Promise<string> {
  const bytes = await file.hold(MAX_BODY_BYTES)
  if (!bytes) throw bodyTooLarge(file.name)
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes)
  } catch (cause) {
    throw new CachemeterError('invalid_request', `${file.name} is not UTF-8 text`, { cause })
  }
}
