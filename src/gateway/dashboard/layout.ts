import { hash } from 'node:crypto'
import { type Content, html, type Markup, trusted } from '../../html/markup.ts'
import { STYLE } from './style.ts'
import { link, type Visit } from './visit.ts'

/** No script runs and nothing is fetched: a page is one document with one known style sheet. */
export const PAGE_HEADERS = {
  'content-security-policy': `default-src 'none'; style-src 'sha256-${hash('sha256', STYLE, 'base64')}'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'`,
  'cache-control': 'no-store',
  'referrer-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
}

const TABS = { overview: 'Overview', calls: 'Calls', models: 'Models', billing: 'Billing', keys: 'Keys' } as const

export interface Page {
  readonly title: string
  readonly tab?: keyof typeof TABS
  readonly body: Content
}

const BRAND = html`<span class="brand"><svg aria-hidden="true" width="22" height="16"><rect width="6" height="16" rx="2"/>
  <rect x="8" width="6" height="16" rx="2"/><rect class="fresh" x="16" width="6" height="16" rx="2"/></svg>cachemeter</span>`

/** Without a visit, the page has no navigation. */
export function render({ title, tab, body }: Page, visit?: Visit): string {
  return String(html`<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>${title} · cachemeter</title><link rel="icon" href="data:,"><style>${trusted(STYLE)}</style></head>
<body>${visit && header(visit, tab)}<main id="main">${body}</main></body></html>`)
}

function header({ viewer, query }: Visit, current: Page['tab']): Markup {
  const tabs = Object.entries(TABS)
    .filter(([view]) => (view === 'keys' ? viewer.admin || viewer.owner : view !== 'billing' || !viewer.admin))
    .map(
      ([view, label]) =>
        html`<a href="${link(query, { view })}" ${view === current && html`aria-current="page"`}>${label}</a>`,
    )
  return html`<a class="skip" href="#main">Skip to the content</a>
    <header><div>${BRAND}<nav aria-label="Pages">${tabs}</nav>
      <form method="post" action="?action=sign-out"><span class="muted">${viewer.admin ? 'Admin' : viewer.tenant}</span>
        <button>Sign out</button></form></div></header>`
}

/** `next` is the page to go on to. */
export function signInPage(next: URLSearchParams, problem?: string): Page {
  const action = new URLSearchParams(next)
  action.set('action', 'sign-in')
  const body = html`<form class="card narrow stack" method="post" action="?${String(action)}">${BRAND}
    <h1>Sign in</h1><p class="muted">Use the key that you call this gateway with.</p>
    ${problem && html`<p class="bad" role="alert">${problem}</p>`}
    <label>API key<input name="key" type="password" autocomplete="current-password" required autofocus></label>
    <button class="primary">Sign in</button></form>`
  return { title: 'Sign in', body }
}

export function problemPage(message: string): Page {
  const body = html`<section class="card narrow stack"><h1>That did not work</h1>
    <p role="alert">${message.charAt(0).toUpperCase()}${message.slice(1)}.</p><p><a href="?view=overview">Back to the overview</a></p></section>`
  return { title: 'Error', body }
}
