// Prints every module that an entry loads on import and, for the library, while it meters a call.
import { readFileSync } from 'node:fs'
import { createRequire, register } from 'node:module'

const hooks = `import { appendFileSync } from 'node:fs'
export async function resolve(specifier, context, next) {
  const resolved = await next(specifier, context)
  appendFileSync('loaded-${process.pid}.txt', resolved.url + '\\n')
  return resolved
}`
register(`data:text/javascript,${encodeURIComponent(hooks)}`)

const { createMeter } = await import(process.argv[2])
const body = { model: 'model', input: 'Hello' }
await (await createMeter?.())?.record({ endpoint: 'responses', body, tenant: 'acme' })
const imported = readFileSync(`loaded-${process.pid}.txt`, 'utf8').trim().split('\n')
// The bundler names each module of a file in a comment.
const bundled = imported
  .filter((url) => url.includes('/cachemeter/dist/'))
  .flatMap((url) => readFileSync(new URL(url), 'utf8').match(/(?<=^\/\/ )(src|node_modules)\/\S+$/gm) ?? [])
  .map((path) => `/${path}`)
if (bundled.length === 0) throw new Error('The bundle does not name its modules.')
console.log(JSON.stringify([...imported, ...bundled, ...Object.keys(createRequire(import.meta.url).cache)]))
