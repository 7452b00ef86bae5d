// Follows a guide as its reader would. In a guide, a code block with a file name after its language is saved under that
// name, `sh` blocks are typed into one shell, and a `text` block is the standard output of the `sh` block before it.
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import type { Project } from './project.ts'

const NEXT_BLOCK = '<next block>'
// Nothing that a guide starts outlives it, even when one of its commands fails.
const OPENING = `set -eo pipefail
trap 'kill $(jobs -p) 2> /dev/null || true' EXIT
PATH="$PWD/node_modules/.bin:$PATH"`

export interface Step {
  commands: string
  shown: string | undefined
  printed: string
}

export async function followGuide(markdown: string, project: Project): Promise<Step[]> {
  const steps: Omit<Step, 'printed'>[] = []
  for (const [, language, file, code] of markdown.matchAll(/^```(\w+) ?([^\n]*)\n(.*?)^```/gms)) {
    if (file) writeFileSync(join(project.folder, file), code)
    else if (language === 'sh') steps.push({ commands: code, shown: undefined })
    else if (language === 'text') steps.at(-1).shown = code
    else throw new Error(`This block would not be run:\n${code}`)
  }
  const script = steps.map(({ commands }) => commands).join(`echo '${NEXT_BLOCK}'\n`)
  const outputs = (await project.run('bash', '-c', `${OPENING}\n${script}`)).split(`${NEXT_BLOCK}\n`)
  return steps.map((step, index) => ({ ...step, printed: outputs[index] }))
}

const ID = String.raw`[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|entry_[\da-f]+`
const TIME = String.raw`\d{4}-\d\d(?:-\d\d)?(?:[T ][\d:.]+Z?)?|\b\d{13}\b`
/** `doctor` makes its prompts up. */
const DOCTORS_COUNT = String.raw`(?<=(?:reused|we count|and the engine) )\d+(?: of \d+)?`
const steady = (text: string) => text.trim().replace(new RegExp(`${ID}|${TIME}|${DOCTORS_COUNT}`, 'g'), '?')

/** Ids and times may differ, and `…` on a line of its own stands for any lines. */
export function shows(shown: string, printed: string): boolean {
  const parts = steady(shown).split(/\n?^…$\n?/m)
  const pattern = parts.map((part) => part.replace(/[$()*+.?[\\\]^{|}]/g, '\\$&')).join('[^]*')
  return new RegExp(`^${pattern}$`).test(steady(printed))
}
