import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import test from 'ava'
import { createMeter } from '../../index.ts'
import { parseAddress } from '../../src/cache/stores/redis/address.ts'
import { compiled } from '../support/cli.ts'
import { storeContract } from './store-contract.ts'

storeContract(test, 'memory', () => 'memory')

test('a shared store without a secret is refused before anything connects', async (t) => {
  for (const secret of ['', ' \n']) {
    process.env.CACHEMETER_SECRET = secret
    await t.throwsAsync(createMeter({ store: 'redis://cache.invalid' }), {
      code: 'invalid_config',
      message: /CACHEMETER_SECRET/,
    })
  }
})

test('a URL gives its host, credentials, database and settings', (t) => {
  t.deepEqual(parseAddress('rediss://app:p%40ss@[::1]:7000/2?node=b.invalid:7001&node=c.invalid&timeoutMs=80'), {
    nodes: [
      { host: '::1', port: 7000 },
      { host: 'b.invalid', port: 7001 },
      { host: 'c.invalid', port: 6379 },
    ],
    label: '[::1]:7000',
    tls: true,
    username: 'app',
    password: 'p@ss',
    db: 2,
    timeoutMs: 80,
  })
})

test('a bad URL is refused without being repeated', (t) => {
  const urls = [
    'hunter2',
    'http://:hunter2@cache.invalid',
    'redis://:hunter2@',
    'redis://:hunter2%@cache.invalid',
    'redis://hunter2:12/34@cache.invalid',
    'redis://hunter2:12#34@cache.invalid',
    'redis://hunter2:12?34@cache.invalid',
    'redis://cache.invalid/hunter2',
    'redis://cache.invalid?password=hunter2',
    'redis://cache.invalid?timeoutMs=hunter2',
    'redis://cache.invalid?node=hunter2/x',
  ]
  for (const url of urls) {
    const error = t.throws(() => parseAddress(url), { code: 'invalid_config' }, url)
    t.notRegex(error.message, /hunter2/)
  }
})

test('a node:cluster worker must name its store', async (t) => {
  const script = compiled('__test__/fleet/cluster-worker.ts')
  const { stdout } = await promisify(execFile)(process.execPath, [script])
  const [unnamed, named] = JSON.parse(stdout)
  t.regex(unnamed, /^store must be given in a node:cluster worker/)
  t.is(named, 'opened')
})
