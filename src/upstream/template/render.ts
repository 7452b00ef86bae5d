import type { Plan, Rendering } from '../../cache/plan.ts'
import type { PlannedModel, Planner, RenderRequest } from '../../cache/planner.ts'
import { CachemeterError } from '../../errors.ts'
import { andThen, type MaybePromise } from '../../native/thread-pool.ts'
import type { Conversation } from '../../prompt/conversation.ts'
import { extend } from '../../prompt/extend.ts'
import type { EnginePrompt } from '../request/engine-prompt.ts'
import type { ModelTemplate, TemplateTools } from './model-template.ts'
import { windowOf, windowStarts } from './window.ts'

export interface RenderContext {
  readonly planner: Planner
  readonly model: PlannedModel
  readonly template: ModelTemplate
  readonly tenant: string
  readonly at: number
  /** The request's parts, of which the first `keptParts` are those of the turn before. */
  readonly plan: Plan
  readonly keptParts: number
}

/** All but the messages that a rendering was made from. */
interface Inputs {
  readonly prompt: EnginePrompt
  readonly tools: TemplateTools
  readonly variables: string
  readonly salt: string
  /** The first message that holds markup which the template looks for. */
  readonly firstWithMarkup: number
}

export interface Rendered extends Inputs {
  readonly rendering: Rendering
  readonly bytes: number
}

/** A turn that is longer is rendered again with its history, if the template rewrites it. */
const MAX_OPEN_BYTES = 48 * 1024
const GENERATION_PROMPT_BYTES = 256

/** Renders a request, or only its end where `earlier` has the same first `kept` messages. A refusal is given, not thrown. */
export function render(
  context: RenderContext,
  conversation: Conversation,
  prompt: EnginePrompt,
  earlier: Rendered | undefined,
  kept: number,
): MaybePromise<Rendered | CachemeterError> {
  const { template } = context
  const [from, marked] = earlier ? [kept, earlier.firstWithMarkup] : [0, Infinity]
  const inputs: Inputs = {
    prompt,
    tools: template.tools(conversation, prompt),
    variables: template.variables(conversation),
    salt: [...conversation.history, conversation.settings.engineFields].map((part) => part?.json).join(),
    firstWithMarkup: marked < from ? marked : template.firstWithMarkup(prompt, from),
  }
  const windowed =
    earlier && kept > 0 && sameHead(inputs, earlier)
      ? andThen(template.takesWindows(inputs.variables), (takes) =>
          takes ? renderWindow(context, inputs, earlier, windowStarts(prompt, earlier.prompt, kept)) : undefined,
        )
      : undefined
  const done = andThen(windowed, (rendering) => rendering ?? orRefusal(() => renderWhole(context, inputs)))
  return andThen(done, (rendering) => {
    if (rendering instanceof CachemeterError) return rendering
    return extend(inputs, { rendering, bytes: rendering.words.byteLength + 2 * inputs.variables.length })
  })
}

/** Where a choice of tool takes effect is found by rendering the whole request without tools. */
function sameHead(one: Inputs, other: Inputs): boolean {
  return (
    one.variables === other.variables &&
    one.salt === other.salt &&
    (one.tools.choice ?? other.tools.choice) === undefined &&
    one.tools.json.equals(other.tools.json) &&
    one.prompt.system.equals(other.prompt.system)
  )
}

function requestFor(
  { template, at, plan }: RenderContext,
  { prompt, tools, salt }: Inputs,
  json: Buffer[],
  firstPart: number,
): RenderRequest {
  const { roles, ends, messages } = prompt
  const since = (message: number): number => messages.length - (ends[message - 1] ?? 0)
  const turn = since(roles.lastIndexOf('u'))
  const openBytes = GENERATION_PROMPT_BYTES + (turn <= MAX_OPEN_BYTES ? turn : 0)
  return { template: template.compiled(tools.json), json, salt, at, openBytes, parts: plan.partsFrom(firstPart) }
}

function renderWhole(context: RenderContext, inputs: Inputs): MaybePromise<Rendering> {
  const { planner, model, template, tenant } = context
  const { prompt, tools, variables } = inputs
  const messages = [prompt.system, ...prompt.messages.from(0)]
  const request = requestFor(context, inputs, template.request(messages, [tools.json], variables), 0)
  if (tools.choice === undefined) return planner.render(request, model, tenant)
  return planner.render(request, model, tenant, {
    json: tools.choice,
    withoutTools: template.request(messages, [], variables),
  })
}

/** Tries each start in turn. */
function renderWindow(
  context: RenderContext,
  inputs: Inputs,
  earlier: Rendered,
  starts: number[],
): MaybePromise<Rendering | undefined> {
  const { planner, model, template, tenant } = context
  const { prompt, tools, variables } = inputs
  const [start, ...wider] = starts
  if (start === undefined) return undefined
  const system = template.hasMarkup(prompt.system) ? prompt.system : undefined
  const [before, after] = [earlier.prompt, prompt].map((each) => windowOf(each, start, tools.json.length > 0, system))
  if (!before || !after || start > inputs.firstWithMarkup) return renderWindow(context, inputs, earlier, wider)
  const request = requestFor(context, inputs, template.request(...after, variables), context.keptParts)
  const json = template.request(...before, variables)
  const joined = orRefusal(() => planner.renderWindow(request, model, tenant, { rendering: earlier.rendering, json }))
  return andThen(joined, (rendering) =>
    rendering && !(rendering instanceof CachemeterError) ? rendering : renderWindow(context, inputs, earlier, wider),
  )
}

function orRefusal<T>(job: () => MaybePromise<T>): MaybePromise<T | CachemeterError> {
  const refusal = (error: unknown): CachemeterError => {
    if (error instanceof CachemeterError && error.code === 'template_refused') return error
    throw error
  }
  try {
    const result = job()
    return result instanceof Promise ? result.catch(refusal) : result
  } catch (error) {
    return refusal(error)
  }
}
