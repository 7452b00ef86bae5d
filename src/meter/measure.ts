import type { Found } from '../cache/conversations/conversation-cache.ts'
import type { ByteSnapshot } from '../cache/conversations/incoming-bytes.ts'
import type { PartialParse, RequestSnapshot } from '../cache/conversations/snapshot.ts'
import type { Plan } from '../cache/plan.ts'
import type { Planned } from '../cache/planner.ts'
import { CachemeterError } from '../errors.ts'
import { isLarge, RequestBody } from '../json/body.ts'
import type { JsonObject } from '../json/values.ts'
import { andThen, type MaybePromise } from '../native/thread-pool.ts'
import { inSlices, runSync, type Sliced } from '../native/time-slices.ts'
import { type Conversation, ENDPOINTS, type Endpoint } from '../prompt/conversation.ts'
import { LIST_KEYS, readRequest } from '../protocols/read.ts'
import type { AlreadyRead, ReadOptions } from '../protocols/reader.ts'
import { type Rendered, render } from '../upstream/template/render.ts'
import { START } from './checkpoints.ts'
import type { Services } from './context.ts'
import { forModel } from './for-model.ts'
import type { Measured } from './measured.ts'
import type { Model, Models } from './models.ts'
import { type Resumption, Turn } from './turn.ts'

export interface MeasureRequest {
  readonly endpoint: Endpoint
  readonly body: unknown
  readonly tenant: string
  readonly at: number
  /** Whether a later turn may follow it up. */
  readonly keeps: boolean
}

/** A request that has been read, and is on its way through the tokenizer. */
interface Started {
  readonly conversation: Conversation
  readonly turn: Turn
  readonly plan: MaybePromise<Plan>
  readonly earlier?: Turn | undefined
  readonly found?: Found<Turn>
  readonly takeSnapshot?: PartialParse<RequestSnapshot>['takeSnapshot']
}

const ANEW: Resumption = { from: START, repeated: 0 }

/** Parses, normalizes, tokenizes and renders what is new in a request. A short job takes no wait. */
export function measure(
  services: Services,
  models: Pick<Models, 'get'>,
  request: MeasureRequest,
): MaybePromise<Measured> {
  const work = measuring(services, models, request)
  return isLarge(request.body) ? inSlices(work) : runSync(work)
}

function* measuring(
  services: Services,
  models: Pick<Models, 'get'>,
  request: MeasureRequest,
): Sliced<MaybePromise<Measured>> {
  const started = (yield* followUp(services, models, request)) ?? (yield* readWhole(services, models, request))
  // It may fail during a pause, before anything waits for it.
  if (started.plan instanceof Promise) started.plan.catch(() => {})
  const { conversation, turn, earlier, found } = started
  const { model, prompt } = turn
  const { template } = model
  const { planner, conversations } = services
  const fromBytes = found !== undefined && !found.incoming.parsed
  // A provider's rules may drop earlier reasoning, which takes the text of what follows it.
  const elides = fromBytes && model.policy.servedBy === 'engine'
  const firstAdded = turn.keptParts
  const added = elides ? prompt.parts.slice(firstAdded) : undefined
  const list = fromBytes ? (conversation.body.value[LIST_KEYS[conversation.endpoint]] as unknown[]) : undefined
  const source = found && { body: request.body, list, firstAdded, added, earlier: found.earlier?.value }
  if (elides || template || isLarge(request.body)) yield* turn.write()
  if (elides) turn.elide()
  yield
  // What is kept of a body is its bytes twice over, as it was sent and as the engine gets it.
  const tooLarge = isLarge(request.body) && !conversations.takes(2 * request.body.length)
  const snapshot = tooLarge && !model.tariffFor ? undefined : started.takeSnapshot?.(turn.openingItems)
  yield
  if (fromBytes) conversation.body.value[LIST_KEYS[conversation.endpoint]] = undefined
  const { tenant, at } = request
  const before = earlier?.model === model ? earlier.rendered : undefined

  const finish = (plan: Plan, rendered?: Rendered | CachemeterError): Measured => {
    const refused = rendered instanceof CachemeterError
    turn.plan = plan
    turn.rendered = refused ? undefined : rendered
    if (found && snapshot && request.keeps && !services.closed) {
      turn.weigh(conversation, fromBytes)
      turn.watchGrowth(conversations.keep(found, snapshot, turn))
    }
    const sent = fromBytes && model.tariffFor ? (snapshot as ByteSnapshot) : undefined
    return measuredOf(conversation, turn, refused ? rendered : rendered?.rendering, sent, source)
  }
  // The rendering waits for the plan, since it takes the tokens of the parts' text from there.
  return andThen(started.plan, (plan) => {
    if (!template) return finish(plan)
    const context = { planner, model, template, tenant, at, plan, keptParts: turn.keptParts }
    const rendering = render(context, conversation, turn.enginePrompt(), before, turn.keptMessages)
    return andThen(rendering, (rendered) => finish(plan, rendered))
  })
}

/** Apart from `measure`, so that an open call holds nothing of the request's bytes or of the turn before. */
function measuredOf(
  conversation: Conversation,
  turn: Turn,
  rendering: Measured['rendering'],
  sent: ByteSnapshot | undefined,
  source: Measured['source'],
): Measured {
  const { endpoint, body } = conversation
  const request = (): JsonObject => (sent ? { ...body.value, ...sent.parse(LIST_KEYS[endpoint]) } : body.value)
  const enginePrompt = turn.enginePrompt.bind(turn)
  return {
    conversation,
    model: turn.model,
    prompt: turn.prompt,
    plan: turn.plan as Plan,
    rendering,
    enginePrompt,
    request,
    source,
  }
}

function readOptions(services: Services, { endpoint, tenant }: MeasureRequest, known?: AlreadyRead): ReadOptions {
  const seal = endpoint === 'responses' ? services.secretsOf(tenant).seal : undefined
  return { known, seal, maxMedia: services.maxMedia }
}

function* readWhole(services: Services, models: Pick<Models, 'get'>, request: MeasureRequest): Sliced<Started> {
  const { endpoint, body, tenant } = request
  const parsed = ENDPOINTS.includes(endpoint) ? yield* RequestBody.read(body) : body
  yield
  const read = readRequest(endpoint, parsed, readOptions(services, request))
  const model = models.get(read.model)
  const conversation = forModel(read, model)
  yield
  const turn = new Turn(conversation, model)
  yield
  return { conversation, turn, plan: services.planner.plan(turn.prompt, turn.model, tenant) }
}

/** Undefined on any doubt. A faulty request is read whole, so that its error does not depend on what was kept. */
function* followUp(
  services: Services,
  models: Pick<Models, 'get'>,
  request: MeasureRequest,
): Sliced<Started | undefined> {
  if (!ENDPOINTS.includes(request.endpoint)) return undefined
  try {
    const found = services.conversations.find(request.tenant, request.endpoint, request.body)
    if (!found) return undefined
    const resumption = found.earlier?.value.cached.resumeAt(found.equalItems) ?? ANEW
    const started = yield* readFrom(resumption, found, services, models, request)
    return started || (resumption.from === START ? undefined : yield* readFrom(ANEW, found, services, models, request))
  } catch (error) {
    if (error instanceof CachemeterError) return undefined
    throw error
  }
}

/** Undefined where the checkpoint cannot be used after all, as when the tools before it have changed. */
function* readFrom(
  { from, repeated }: Resumption,
  found: Found<Turn>,
  services: Services,
  models: Pick<Models, 'get'>,
  request: MeasureRequest,
): Sliced<Started | undefined> {
  const { planner } = services
  const { endpoint, tenant } = request
  const { cached: earlier, snapshot: sent } = found.earlier?.value ?? {}
  const partial = yield* found.incoming.parseRest(sent, from.items)
  yield
  if (!partial || (!partial.sameTools && from !== START && earlier?.refersToTools)) return undefined
  const known = earlier?.alreadyRead(from, partial.sameTools)
  const read = readRequest(endpoint, partial.body, readOptions(services, request, known))
  const model: Model = models.get(read.model)
  const conversation = forModel(read, model)
  const sameModel = earlier?.model === model
  if (!sameModel && from.parts > 0) return undefined

  yield
  const turn = new Turn(conversation, model, earlier, from)
  yield
  const needed = earlier?.elided ? turn.keptParts : 0
  if (needed > 0 && turn.firstMessagePart !== earlier?.firstMessagePart) return undefined
  const { prompt, firstOpenPart } = turn
  const resumed = sameModel
    ? planner.resume(earlier as Planned, prompt, model, tenant, { minShared: needed, repeated }, firstOpenPart)
    : undefined
  if (!resumed && needed > 0) return undefined
  const plan = resumed ?? planner.plan(prompt, model, tenant, firstOpenPart)
  return { conversation, turn, plan, earlier, found, takeSnapshot: partial.takeSnapshot }
}
