import { execFileSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { createServer } from 'node:http'
import type { AddressInfo } from 'node:net'
import { basename, dirname } from 'node:path'
import { sendJson } from '../../support/engine.ts'
import { BINARY_TARBALLS, MAIN_TARBALL, type Project } from './project.ts'

/**
 * A registry on loopback on which our tarballs are published. It answers for every name that starts with `cachemeter`,
 * so none is asked of the real one, and sends npm on to its usual registry for the rest.
 */
export async function startRegistry(project: Project) {
  const usual = (await project.npm('config', 'get', 'registry')).trim().replace(/\/$/, '')
  const replies = new Map<string, object>()
  /** The paths of ours that npm has asked for. */
  const asked: string[] = []
  const server = createServer(({ url: path = '' }, response) => {
    if (!path.startsWith('/cachemeter')) return response.writeHead(302, { location: usual + path }).end()
    asked.push(path)
    const reply = replies.get(path)
    return Buffer.isBuffer(reply) ? response.end(reply) : sendJson(response, reply ? 200 : 404, reply ?? {})
  })
  await once(server.listen(0, '127.0.0.1').unref(), 'listening')
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`

  for (const tarball of [MAIN_TARBALL, ...BINARY_TARBALLS]) {
    const manifest = manifestIn(tarball)
    const { name, version } = manifest
    const [bytes, path] = [readFileSync(tarball), `/${name}/-/${basename(tarball)}`]
    const dist = { tarball: url + path, integrity: `sha512-${createHash('sha512').update(bytes).digest('base64')}` }
    replies.set(path, bytes)
    replies.set(`/${name}`, { name, 'dist-tags': { latest: version }, versions: { [version]: { ...manifest, dist } } })
  }
  return { flags: [`--registry=${url}`, '--noproxy=127.0.0.1', '--replace-registry-host=never'], asked }
}

/** By a relative name, since GNU tar takes the drive in a Windows path for a host. */
function manifestIn(tarball: string) {
  const args = ['-xzOf', basename(tarball), 'package/package.json']
  return JSON.parse(execFileSync('tar', args, { cwd: dirname(tarball), encoding: 'utf8' }))
}
