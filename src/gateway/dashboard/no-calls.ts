import { html, type Markup } from '../../html/markup.ts'
import { isPattern } from '../../meter/model-patterns.ts'
import { emptyState } from './parts.ts'
import { link, tenantOf, type Visit } from './visit.ts'

/** What stands in place of the figures: a way to a first call, or to the calls that the filters hide. */
export async function noCalls(visit: Visit): Promise<Markup> {
  const { entries } = await visit.ledger.list({ tenant: tenantOf(visit), limit: 1 })
  if (entries.length === 0 && (await visit.ledger.totals({ tenant: tenantOf(visit) })).calls === 0)
    return firstCall(visit)
  const everything = link({ view: visit.query.view, range: 'all' })
  return emptyState(
    'No calls here',
    html`No call matches. Try fewer filters, or <a href="${everything}">show all time</a>.`,
  )
}

/** For a POSIX shell. */
const quoted = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`

function firstCall({ baseUrl, models, viewer }: Visit): Markup {
  const model = models.find(({ id, chats }) => chats && !isPattern(id))?.id ?? 'MODEL'
  const body = JSON.stringify({ model, messages: [{ role: 'user', content: 'Hello' }] })
  const command = [
    `curl ${quoted(`${baseUrl}/v1/chat/completions`)}`,
    '-H "Authorization: Bearer $API_KEY" -H "Content-Type: application/json"',
    `-d ${quoted(body)}`,
  ].join(' \\\n  ')
  const keys = viewer.admin
    ? html`Make a key for each tenant under <a href="?view=keys">Keys</a>, or with <code>cachemeter keys create</code>.`
    : viewer.owner
      ? html`Make further keys under <a href="?view=keys">Keys</a>.`
      : "The gateway's operator makes further keys."
  return html`<section class="card stack"><h2>No calls here yet</h2>
    <p>The base URL is <code>${baseUrl}/v1</code> for OpenAI's SDKs, and <code>${baseUrl}</code> for Anthropic's.</p>
    <p>Set <code>API_KEY</code> to the key that you signed in with, and make a first call:</p>
    <pre tabindex="0" aria-label="A first call">${command}</pre><p>${keys}</p></section>`
}
