import { randomBytes } from 'node:crypto'
import type { Valkey } from '../../__test__/services/support/valkey.ts'
import { openStore } from '../../src/cache/stores/open-store.ts'
import { KEY_BYTES } from '../../src/cache/stores/store.ts'
import type { Row } from '../support/table.ts'

const BLOCKS_A_PROMPT = 100
const OWN_INDEX_BYTES = 16 * 1024 * 1024
const CAPACITIES = { 'a block': undefined, 'a block under capacityTokens': Number.MAX_SAFE_INTEGER }

async function info({ call }: Valkey, ...fields: string[]): Promise<number> {
  const text: string = await call('INFO')
  return fields.reduce((sum, field) => sum + Number(new RegExp(`^${field}:(.*)`, 'm').exec(text)?.[1]), 0)
}

/** In microseconds, since its start. */
export async function valkeyCpu(valkey: Valkey): Promise<number> {
  return (await info(valkey, 'used_cpu_user', 'used_cpu_sys')) * 1e6
}

/** The memory that a stored block takes, and the CPU that looking it up and renewing it takes. It empties `valkey`. */
export async function indexCostRows(valkey: Valkey, url: string, blocks: number): Promise<Row[]> {
  const { store } = await openStore(url, OWN_INDEX_BYTES)
  const scope = { model: 'model', tenant: 'acme' }
  const prompts = Array.from({ length: blocks / BLOCKS_A_PROMPT }, () => randomBytes(BLOCKS_A_PROMPT * KEY_BYTES))
  const rows: Row[] = []
  for (const [work, capacityTokens] of Object.entries(CAPACITIES)) {
    const callAll = async (): Promise<void> => {
      for (const keys of prompts) {
        const at = Date.now()
        await store.lookup({ scope, keys, rule: 'run', at })
        const stored = await store.commit({ scope, keys, ttlSeconds: [600], tokens: [1568], at, capacityTokens })
        if (!stored) throw new Error('Valkey did not take a commit')
      }
    }
    await valkey.call('FLUSHALL', 'SYNC')
    const empty = await info(valkey, 'used_memory')
    await callAll()
    const [full, cpuBefore] = [await info(valkey, 'used_memory'), await valkeyCpu(valkey)]
    await callAll()
    const cpu = (await valkeyCpu(valkey)) - cpuBefore
    rows.push(
      { work: `Memory, ${work}`, ours: { name: '', unit: 'bytes', samples: [(full - empty) / blocks] } },
      { work: `CPU to look up and renew ${work}`, ours: { name: '', unit: 'µs', samples: [cpu / blocks] } },
    )
  }
  await store.close()
  return rows
}
