import type { EnginePrompt } from '../request/engine-prompt.ts'
import { samplePrompt, sampleTool, says } from '../request/samples.ts'
import { estimatedCost, type Opening, TAG_PAIRS, type TagCost, type TagPlaces, withTag } from '../request/tenant-tag.ts'

/** Takes a request's messages and tools, as `requestChunks` does. */
type Ask<T> = (messages: readonly Buffer[], tools: readonly Buffer[]) => Promise<T>

const [SYSTEM, USER, TOOL] = ['Probe system', 'Probe user', 'probe_tool']
const TURNS = [says('user', USER), says('assistant', 'Yes'), says('user', 'Why')]
const OPENINGS: Record<Opening, object[]> = {
  system: [says('system', SYSTEM), ...TURNS],
  user: TURNS,
  other: TURNS.slice(1),
}

const untagged = <T>({ system, messages, tools }: EnginePrompt, ask: Ask<T>): Promise<T> =>
  ask([system, ...messages.from(0)], [tools])

/** Finds where a template needs the tag, from the order in which it renders a tenant's texts. */
export async function findTagPlaces(render: Ask<string>): Promise<TagPlaces> {
  const order = async (opening: Opening): Promise<number[]> => {
    const text = await untagged(samplePrompt(OPENINGS[opening], [sampleTool(TOOL)]), render)
    return [SYSTEM, USER, TOOL].map((mark) => (text.includes(mark) ? text.indexOf(mark) : Infinity))
  }
  const [[system = 0, user = 0, tool = 0], [, userAlone = 0, toolAlone = 0]] = await Promise.all([
    order('system'),
    order('user'),
  ])
  return { tool: tool < Math.min(system, user) || toolAlone < userAlone, user: user < system }
}

/** Measures the tag on prompts that open in each way. */
export async function measureTag(places: TagPlaces, encode: Ask<ArrayLike<number>>, exact: boolean): Promise<TagCost> {
  let preamble = 0
  const measure = async (opening: Opening, withTools: 0 | 1): Promise<number> => {
    const prompt = samplePrompt(OPENINGS[opening], withTools ? [sampleTool(TOOL)] : [])
    const { messages, tools } = withTag(prompt, 'q7'.repeat(TAG_PAIRS), places)
    try {
      const [without, ids] = [await untagged(prompt, encode), await encode(messages, tools)]
      let shared = 0
      while (shared < ids.length && ids[shared] === without[shared]) shared++
      preamble = Math.max(preamble, shared)
      return Math.max(0, ids.length - without.length)
    } catch {
      // A template that refuses such a prompt is never billed for one.
      return estimatedCost(places).tokens[opening][withTools]
    }
  }
  const both = async (opening: Opening): Promise<[number, number]> => [
    await measure(opening, 0),
    await measure(opening, 1),
  ]
  const tokens = { system: await both('system'), user: await both('user'), other: await both('other') }
  return { tokens, preamble, exact }
}
