import { execFileSync } from 'node:child_process'
import { sendFollowUps } from '../gateway/load.ts'
import { checkLedger } from '../gateway/measure.ts'
import type { Contender } from '../gateway/proxies.ts'
import type { Growing } from '../gateway/requests.ts'
import type { Measured, Row } from '../support/table.ts'

const STAGES = 10
const CONVERSATION_MS = 500

function residentMegabytes({ service }: Contender): number {
  return (Number(execFileSync('ps', ['-o', 'rss=', '-p', String(service.pid)], { encoding: 'utf8' })) * 1024) / 1e6
}

/** Memory in each tenth of the requests. New conversations keep replacing the old, so every bounded store churns. */
export async function soakRows(
  gateway: Contender,
  conversations: readonly Growing[],
  requests: number,
): Promise<Row[]> {
  const stages: Measured[] = []
  const rows: Row[] = []
  let answered = 0
  for (let stage = 1; stage <= STAGES; stage++) {
    const samples: number[] = []
    do {
      answered += await sendFollowUps(
        gateway,
        conversations.map((each) => each.renamed(answered)),
        CONVERSATION_MS,
      )
      samples.push(residentMegabytes(gateway))
    } while (answered < (requests * stage) / STAGES)
    const ours = { name: '', unit: 'MB', samples }
    stages.push(ours)
    rows.push({ work: `Up to ${answered.toLocaleString('en-US')} requests`, ours })
  }
  await checkLedger(gateway, answered)
  const [middle, last] = [stages[STAGES / 2 - 1], stages[STAGES - 1]] as [Measured, Measured]
  return [...rows, { work: 'The last tenth', ours: last, against: { ...middle, name: 'the fifth' } }]
}
