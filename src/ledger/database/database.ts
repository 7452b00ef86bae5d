import type { Kysely, RawBuilder } from 'kysely'
import { messageOf } from '../../errors.ts'
import type { Tables } from './tables.ts'

/** The location of a ledger that lasts only as long as its process. */
export const IN_MEMORY = ':memory:'

export type Db = Kysely<Tables>

export type ColumnType = 'text' | 'integer' | 'amount'
export type Columns = Readonly<Record<string, ColumnType>>

/** What differs between SQLite and PostgreSQL. Every query and migration is written once, on top of this. */
export interface Database {
  readonly kind: 'sqlite' | 'postgres'
  readonly location: string
  /** For writes and quick reads. */
  readonly db: Db
  /** For reports, which must not hold up a write or a key check. */
  readonly reports: Db
  /** For migrations, which may take hours on a large ledger. */
  readonly migrations: Db
  /** A `select` of the rows in `json`, which is an array of arrays in the order of `columns`. */
  rowsFrom(json: string, columns: Columns): RawBuilder<unknown>
  /** An aggregate of amounts, as text that `sumAmounts` finishes. */
  amounts(column: string): RawBuilder<string | null>
  /** A condition that is always true. A statement that adds receipts must test it: see `settledSeq`. */
  readonly beforeInsert: RawBuilder<unknown>
  /** Throws if what is written now would be lost without an error. */
  checkPresent(): void
  /** Waits for the writes that are under way, and gives a `seq` at or below which no more receipts can appear. */
  settledSeq(): Promise<number>
  hasTable(db: Db, name: string): Promise<boolean>
  /** Keeps other nodes' migrations out until this transaction ends. */
  lockSchema(transaction: Db): Promise<void>
  /** Keeps other nodes from changing leases until this transaction ends. */
  lockLeases(transaction: Db): Promise<void>
  close(): Promise<void>
}

/** Node reports refusals from several addresses of one host as an error without a message. */
export function reasonOf(error: unknown): string {
  return messageOf(error instanceof AggregateError ? error.errors[0] : error)
}
