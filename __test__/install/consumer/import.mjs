import { createRequire } from 'node:module'
import * as library from 'cachemeter'
import * as gateway from 'cachemeter/gateway'
import { report } from './questions.cjs'

await report(library, gateway, createRequire(import.meta.url)('cachemeter'))
