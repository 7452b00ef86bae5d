import { Habits } from './habits.ts'

/** One tenant's standing with a scheduler. */
export class Tenant {
  readonly name: string
  readonly habits: Habits = new Habits()
  weight = 1
  /** The tokens that it has made engines compute, over its weight, on a scale that all tenants share. */
  served = 0
  open = 0
  unanswered = 0
  waiting = 0
  /** The engines' time that its waiting calls need. */
  waitingMs = 0
  activeAt = 0

  constructor(name: string) {
    this.name = name
  }

  charge(tokens: number): void {
    this.served += tokens / this.weight
  }
}
