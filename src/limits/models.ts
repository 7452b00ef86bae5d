import { CachemeterError } from '../errors.ts'
import type { Limits } from '../ledger/types.ts'
import { matchesPattern } from '../meter/model-patterns.ts'
import type { LimitedCaller } from './reservation.ts'

export function mayUse({ limits, tenantLimits }: LimitedCaller, model: string): boolean {
  return allows(limits, model) && allows(tenantLimits, model)
}

function allows(limits: Limits | null | undefined, model: string): boolean {
  return limits?.models?.some((name) => matchesPattern(name, model)) ?? true
}

/** In the words for a model that does not exist, so that a caller learns nothing of the others. */
export function checkModel(caller: LimitedCaller, model: string): void {
  if (mayUse(caller, model)) return
  throw new CachemeterError('model_not_found', `model ${JSON.stringify(model)} is not configured`, { param: 'model' })
}
