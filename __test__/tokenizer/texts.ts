import fc from 'fast-check'

/** Fragments that sit on the edges of the split patterns, of NFC and of added tokens. */
const FRAGMENTS = [
  ...[
    ' ',
    ' ',
    ' ',
    '  ',
    '\n',
    '\n\n',
    '\r\n',
    '\t',
    '\u00a0',
    '\u3000',
    '\u2000',
    '\u0085',
    '\u180e',
    '\u200d',
    '\0',
  ],
  ...['a', 'the', 'The', 'HTTP', 'camelCase', "'s", "'LL", "'", 'ſ', 'İ', 'ǅ', 'K', 'é', 'e\u0301', '\u0301', '\u0338'],
  ...[
    '1',
    '42',
    '2026',
    '٣',
    '½',
    '.',
    ',',
    '/',
    '<',
    '>',
    '</',
    '=',
    '_',
    '"',
    '{',
    '|',
    '<0x0A>',
    '▁',
    '▁▁',
    '\ufffd',
  ],
  ...[
    '的',
    '的件',
    '你好',
    '，',
    '。',
    '、',
    '々',
    'ー',
    'です',
    'カタ',
    '한국',
    'ᄀ',
    'ᅡ',
    'বাংলা',
    '্',
    '।',
    'ไทย',
    'мир',
    '😀',
  ],
]

/** Short texts that are dense in awkward neighbours. `extra` is for a tokenizer's added tokens. */
export function awkwardText(extra: string[] = []): fc.Arbitrary<string> {
  const fragment = fc.oneof(
    { weight: 20, arbitrary: fc.constantFrom(...FRAGMENTS) },
    { weight: extra.length > 0 ? 4 : 0, arbitrary: fc.constantFrom('', ...extra) },
  )
  return fc.array(fragment, { maxLength: 40, size: 'max' }).map((fragments) => fragments.join(''))
}

/** `text` in the pieces between ascending UTF-8 offsets. */
export function cutAt(text: string, offsets: number[]): string[] {
  const bytes = Buffer.from(text)
  return [0, ...offsets].map((start, at) => bytes.toString('utf8', start, offsets[at]))
}
