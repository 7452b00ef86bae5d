import { styleText } from 'node:util'
import type { Miss } from '../../misses/miss.ts'
import { cutExcerpt } from '../../replay/report/wording.ts'
import { printable } from './output.ts'

const INDENT = '   '
const WIDEST = 110

export function styled(style: Parameters<typeof styleText>[0], text: string): string {
  return process.stdout.isTTY && process.stdout.hasColors() ? styleText(style, text) : text
}

/** Users' text among our own, broken between words, with the later lines indented under the first. */
export function paragraph(label: string, text: string): string {
  const room = Math.max(30, Math.min(process.stdout.columns || WIDEST, WIDEST) - label.length - 1)
  const lines = printable(text).match(new RegExp(`\\S.{0,${room - 1}}(?=\\s|$)|\\S+`, 'g')) ?? []
  return label + lines.join(`\n${' '.repeat(label.length)}`)
}

export function detail(name: string, text: string): string {
  return paragraph(`${INDENT}${name.padEnd(8)}`, text)
}

/** The two excerpts, one over the other, with the difference picked out. */
export function excerptLines({ before, after, changed }: Pick<Miss, 'before' | 'after' | 'changed'>): string[] {
  if (!changed) return []
  const line = (name: string, text: string | null, range: [number, number], colour: 'red' | 'green'): string[] => {
    if (text === null) return []
    const [lead = '', differing = '', trail = ''] = cutExcerpt(text, range).map(printable)
    return [`${INDENT}${name.padEnd(8)}${lead}${styled(['bold', colour], differing)}${trail}`]
  }
  return [
    ...line('before', before, changed.before, 'red'),
    ...line(before === null ? 'text' : 'after', after, changed.after, 'green'),
  ]
}

export function assumptionLines(assumptions: readonly string[]): string[] {
  if (assumptions.length === 0) return []
  return ['', styled('bold', 'Assumptions'), ...assumptions.map((sentence) => paragraph('- ', sentence))]
}
