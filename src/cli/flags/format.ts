import { Option } from 'commander'
import { FORMAT_NAMES } from '../../replay/import/formats/index.ts'

export function formatOption(): Option {
  return new Option('--format <name>', "the logs' format (default: detected from each file's content)").choices(
    FORMAT_NAMES,
  )
}
