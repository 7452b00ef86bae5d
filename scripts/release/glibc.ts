/** Node's own Linux builds need glibc 2.28, from Node 18 on. */
export const NODE_GLIBC = '2.28'

/**
 * The glibc versions that an ELF file asks for and Node does not. A name that is no number, such as
 * `GLIBC_ABI_DT_RELR`, is always one of them.
 */
export function glibcBeyondNode(binary: Buffer): string[] {
  const asked = new Set(binary.toString('latin1').match(/(?<=\0GLIBC_)[\w.]+(?=\0)/g))
  if (asked.size === 0) throw new Error('the binary names no glibc version, so it is not a glibc build')
  return [...asked].filter((version) => version.localeCompare(NODE_GLIBC, 'en', { numeric: true }) > 0)
}
