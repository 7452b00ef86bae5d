// Loaded before a gateway, it takes away the search for a call's previous request and the comparison with it.
import { PreviousRequestSearch } from '../../dist/src/misses/search/find-previous.js'
import { CallTrace } from '../../dist/src/misses/trace.js'

CallTrace.prototype.commit = () => {}
PreviousRequestSearch.prototype.run = () => undefined
