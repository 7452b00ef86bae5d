import { formatCount } from '../../html/format.ts'
import type { ListedModels } from '../../providers/listed-models.ts'
import type { Totals } from '../report/report.ts'

const MAX_MODELS_DESCRIBED = 20
const MAX_MODELS_NAMED = 3
const MAX_NOTES = 50

/** Counts the calls whose bill takes something for granted, and says so. */
export class Assumptions {
  providerBilled = 0
  estimated = 0
  withoutOutput = 0
  heldElsewhere = 0
  withoutPrompt = 0
  uncounted = 0
  predicted = 0
  unpriced = 0
  /** Those whose cost is the log's own. */
  loggedCost = 0
  unfinishedReplies = 0
  estimatedOutput = 0
  /** How many calls have each note. */
  readonly #notes = new Map<string, number>()

  note(notes: readonly string[] | undefined, requests: number): void {
    for (const note of notes ?? []) {
      const known = this.#notes.get(note)
      if (known !== undefined || this.#notes.size < MAX_NOTES) this.#notes.set(note, (known ?? 0) + requests)
    }
  }

  /** `models` are all of the log's, the costliest first. */
  sentences(listed: ListedModels, models: readonly (Totals & { model: string })[], summary: Totals): string[] {
    const share = (count: number): string =>
      count === summary.requests ? 'every request' : `${formatCount(count)} of the requests`
    const { providerBilled, estimated, withoutOutput, heldElsewhere, withoutPrompt, uncounted, predicted } = this
    const { unpriced, loggedCost, unfinishedReplies, estimatedOutput } = this
    const ofModels = models.slice(0, MAX_MODELS_DESCRIBED).map(({ model }) => {
      const assumed = listed.assumed(model)
      return assumed && `${model}: ${assumed}`
    })
    const unsaid = [...this.#notes].filter(([note]) => !ofModels.some((said) => said.includes(note))).sort()
    const undescribed = models.length - ofModels.length
    const withoutPrice = models.filter(({ cost }) => cost === null).map(({ model }) => model)
    const unused = listed.unusedSettings(models.map(({ model }) => model))
    return [
      withoutPrompt &&
        `The full prompt is missing for ${share(withoutPrompt)}, so those findings come from usage and times alone. To log the prompts, use cachemeter record.`,
      ...ofModels,
      undescribed > 0 && `${formatCount(undescribed)} cheaper models are not described here.`,
      unused.length > 0 &&
        `The settings name ${some(unused)}, which no call used. Check the spelling against the models above.`,
      loggedCost &&
        `The cost of ${share(loggedCost)} comes from the costs that the log states, since the price list lacks the model.`,
      unpriced &&
        `Costs leave out ${share(unpriced)}, since there is no price${withoutPrice.length > 0 ? ` for ${some(withoutPrice)}` : ''}. Give one with --input-price, --cached-price and --output-price, or one for each model in a --config file.`,
      unfinishedReplies &&
        `The log has only a placeholder for the output of ${share(unfinishedReplies)}. It is estimated from the replies' text, which adds ${formatCount(estimatedOutput)} tokens.`,
      ...unsaid.map(([note, count]) => `${note.slice(0, -1)} (${share(count)}).`),
      providerBilled &&
        `The provider's own cache counts are billed for ${share(providerBilled)}. To change that, use --cached-from.`,
      uncounted &&
        `The cache count is missing for ${share(uncounted)}, so that input is billed as uncached. If the logger dropped the count, the real bill is lower.`,
      predicted && `For ${share(predicted)}, the cache counts are our prediction: the log has none from a provider.`,
      estimated &&
        `Input is estimated for ${share(estimated)}. An exact count needs usage in the log, or the model's own --tokenizer.`,
      withoutOutput && `Output is left out for ${share(withoutOutput)}, since the log has no output count.`,
      heldElsewhere &&
        `For ${share(heldElsewhere)}, earlier turns are stored at the provider and not in the log, so they cannot be compared.`,
    ].filter((sentence): sentence is string => Boolean(sentence))
  }
}

function some(names: readonly string[]): string {
  const more = names.length - MAX_MODELS_NAMED
  return `${names.slice(0, MAX_MODELS_NAMED).join(', ')}${more > 0 ? ` and ${formatCount(more)} more` : ''}`
}
