// Usage: node bare-proxy.js PORT UPSTREAM [copy]. The least that a proxy which looks at requests can do: it parses each,
// writes it again and forwards it over keep-alive. With `copy` it only forwards the bytes, which is Node's floor.
// It is plain JavaScript, so that it runs with no loader, as the gateway does.

import { Agent, createServer, request } from 'node:http'

const { hostname, port, pathname } = new URL(`${process.argv[3]}/chat/completions`)
const copies = process.argv[4] === 'copy'
const agent = new Agent({ keepAlive: true })

createServer((incoming, outgoing) => {
  const chunks = []
  incoming.on('data', (chunk) => chunks.push(chunk))
  incoming.on('end', () => {
    const sent = Buffer.concat(chunks.splice(0))
    const body = copies ? sent : Buffer.from(JSON.stringify(JSON.parse(sent.toString())))
    const headers = { 'content-type': 'application/json', 'content-length': body.length }
    request({ hostname, port, path: pathname, method: 'POST', agent, headers }, (reply) => {
      reply.pipe(outgoing.writeHead(reply.statusCode, reply.headers))
      outgoing.on('close', () => reply.complete || reply.destroy())
    })
      .on('error', () => outgoing.destroy())
      .end(body)
  })
}).listen({ host: '127.0.0.1', port: Number(process.argv[2]), backlog: 4096 })
