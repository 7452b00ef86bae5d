// Spelled exactly as their authors do: the tokenizer has vector code only for patterns that it recognises.
const CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
const LEAD = String.raw`[^\r\n\p{L}\p{N}]?`
const tail = (afterPunctuation: string): string =>
  String.raw`\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n${afterPunctuation}]*|\s*[\r\n]+|\s+(?!\S)|\s+`

function casedWords(except: string): string {
  const upper = String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}${except}]`
  const lower = String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}${except}]`
  return `${LEAD}${upper}*${lower}+${CONTRACTION}?|${LEAD}${upper}+${lower}*${CONTRACTION}?`
}

/** The split patterns of published rank files. */
export const PATTERNS = {
  gpt2: String.raw`'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`,
  cl100k: String.raw`${CONTRACTION}|${LEAD}\p{L}+|${tail('')}`,
  o200k: `${casedWords('')}|${tail('/')}`,
  kimi: String.raw`[\p{Han}]+|${casedWords(String.raw`&&[^\p{Han}]`)}|${tail('')}`,
}
