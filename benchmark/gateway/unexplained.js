// Loaded before a gateway, it takes away the search for a call's previous request and the comparison with it.
import { RecentRequests } from '../../dist/src/misses/recent-requests.js'

RecentRequests.prototype.add = () => {}
RecentRequests.prototype.findPrevious = () => undefined
