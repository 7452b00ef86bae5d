const library = require('cachemeter')
const gateway = require('cachemeter/gateway')
const { report } = require('./questions.cjs')

import('cachemeter').then((imported) => report(library, gateway, imported))
