import cachemeter = require('cachemeter')
import gateway = require('cachemeter/gateway')

export const meter: Promise<cachemeter.Meter> = cachemeter.createMeter()
export const opened: Promise<gateway.Gateway> = gateway.createGateway({ ledger: ':memory:' })
// @ts-expect-error
cachemeter.createMeter({ store: 6379 })
