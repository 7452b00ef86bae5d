import { CHART_STYLE, THEME_STYLE } from '../../html/style.ts'

/** Where a table is too wide for the window, each row becomes a card whose cells carry their headings. */
const rowsAsCards = (table: string, columns: number): string => `
  ${table} thead { position: absolute; clip-path: inset(50%); width: 1px; height: 1px; overflow: hidden; }
  ${table} tbody tr { display: grid; grid-template-columns: repeat(${columns}, minmax(0, 1fr)); gap: 6px 10px; padding: 10px 0; }
  ${table} tbody tr:first-child { border-top: 0; } ${table} tbody th { grid-column: 1 / -1; font-weight: 600; }
  ${table} tbody tr > *, ${table} tbody .number { padding: 0 2px; text-align: left; white-space: normal; overflow-wrap: anywhere; }
  ${table} td::before { content: attr(data-label); display: block; color: var(--muted); font-size: 12px; }
  ${table} td:empty { visibility: hidden; } ${table} .share { display: none; } ${table} .name { max-width: 100%; }
`

export const STYLE = `${THEME_STYLE}${CHART_STYLE}
* { box-sizing: border-box; }
body { margin: 0; background: var(--page); color: var(--text); font: 15px/1.45 system-ui, sans-serif; }
a { color: var(--accent); text-decoration: none; } a:hover, p a { text-decoration: underline; }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 2px; }
h1 { font-size: 22px; margin: 0; letter-spacing: -.01em; } h2 { font-size: 15px; margin: 0 0 6px; }
p { margin: 0; overflow-wrap: anywhere; } code { font: 13px ui-monospace, monospace; }
small, .muted { color: var(--muted); } small { font-size: 13px; } .bad { color: var(--bad); } .good { color: var(--cached); }
.skip { position: absolute; top: -60px; left: 8px; padding: 8px; background: var(--card); } .skip:focus { top: 8px; }

header { background: var(--card); border-bottom: 1px solid var(--rule); }
header > div, main { max-width: 1200px; margin: 0 auto; padding: 0 24px; }
header > div { display: flex; flex-wrap: wrap; align-items: center; column-gap: 28px; }
.brand { display: flex; align-items: center; gap: 8px; font-weight: 700; font-size: 17px; padding: 14px 0; }
.brand svg { fill: var(--cached); } .brand .fresh { fill: var(--fresh); }
header nav { display: flex; gap: 22px; align-self: stretch; }
header nav a { display: flex; align-items: center; min-height: 42px; color: var(--muted); font-weight: 500; padding-top: 2px; border-bottom: 2px solid transparent; }
header nav a:hover { color: var(--text); text-decoration: none; }
header nav a[aria-current] { color: var(--text); border-color: var(--cached); }
header form { flex: 1 1 0; min-width: 0; display: flex; align-items: center; justify-content: end; gap: 12px; font-size: 14px; }
header form span { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; }

main { display: grid; grid-template-columns: minmax(0, 1fr); gap: 16px; padding-block: 24px 48px; }
.row { display: flex; flex-wrap: wrap; align-items: center; gap: 8px 12px; } .row > :first-child { margin: 0 auto 0 0; }
.card { background: var(--card); border: 1px solid var(--rule); border-radius: 10px; padding: 16px 18px; min-width: 0; }
.stack { display: grid; grid-template-columns: minmax(0, 1fr); gap: 12px; align-content: start; }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); gap: 16px; }
.empty { text-align: center; padding: 56px 18px; }
.notice { border-left: 4px solid var(--cached); } .notice.warning { border-left-color: var(--bad); }
input.secret { background: var(--page); font-family: ui-monospace, monospace; }
.narrow { width: min(400px, 100%); margin: 12vh auto 0; padding: 28px; }

.figures { display: grid; grid-template-columns: repeat(4, 1fr); gap: 16px; margin: 0; }
.figures.left { grid-template-columns: repeat(auto-fit, minmax(min(240px, 100%), 1fr)); }
.total { border-top: 2px solid var(--text); padding: 10px 2px 0; }
.figures dt { color: var(--muted); font-size: 14px; } .figures dd { margin: 0; overflow-wrap: anywhere; }
.figures b { display: block; font-size: clamp(20px, 2.4vw, 28px); font-weight: 650; letter-spacing: -.02em; }
.facts { display: grid; grid-template-columns: fit-content(40%) minmax(0, 1fr); gap: 7px 24px; margin: 0; font-size: 14px; }
.facts dt { color: var(--muted); overflow-wrap: anywhere; } .facts dd { margin: 0; overflow-wrap: anywhere; }

.fields { display: flex; flex-wrap: wrap; align-items: end; gap: 10px 12px; }
label { display: grid; gap: 3px; color: var(--muted); font-size: 13px; min-width: 0; } .fields label { flex: 1 1 130px; }
input, select, button, .button { height: 36px; padding: 0 10px; border: 1px solid var(--fresh); border-radius: 7px; background: var(--card); color: var(--text); font: 14px system-ui, sans-serif; }
input, select { width: 100%; min-width: 0; text-overflow: ellipsis; }
button, .button { display: inline-flex; align-items: center; justify-content: center; padding: 0 14px; font-weight: 500; white-space: nowrap; cursor: pointer; }
button:hover, .button:hover { border-color: var(--text); text-decoration: none; }
.primary { background: var(--text); border-color: var(--text); color: var(--card); }
.danger { background: var(--bad); border-color: var(--bad); color: var(--card); }
.ranges { display: flex; flex-wrap: wrap; padding: 2px; border-radius: 8px; background: var(--rule); }
.ranges a { padding: 6px 12px; border-radius: 6px; color: var(--text); font-size: 14px; }
.ranges a[aria-current] { background: var(--card); font-weight: 600; }
.more-filters { display: none; }

.scroll { overflow-x: auto; }
.data { width: 100%; border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
.data th, .data td { padding: 8px 10px; text-align: left; white-space: nowrap; font-weight: 400; }
.data thead th { color: var(--muted); font-size: 13px; } .data tbody tr { border-top: 1px solid var(--rule); }
.data tr > :first-child { padding-left: 2px; } .data tr > :last-child { padding-right: 2px; }
.data .number { text-align: right; } .name { display: inline-block; max-width: 280px; vertical-align: top; white-space: normal; overflow-wrap: anywhere; }
.data .name { min-width: min(12ch, 100%); } .wide .data thead th, .wide .data td:last-child { white-space: normal; }
.share { margin-left: 8px; border-radius: 3px; background: var(--rule); fill: var(--cached); vertical-align: 1px; }
.advice { list-style: none; margin: 0; padding: 0; } .advice li { display: grid; gap: 4px; padding: 12px 0; border-top: 1px solid var(--rule); }
.advice h3 { font-size: 15px; } h2, h3, code { overflow-wrap: anywhere; } .advice small { font-weight: 400; } summary { cursor: pointer; }
pre { margin: 0; padding: 10px 12px; border-radius: 6px; background: var(--page); font: 13px/1.5 ui-monospace, monospace; white-space: pre-wrap; overflow-wrap: anywhere; }
.period { margin-top: -8px; }

@media (max-width: 900px) { .share { display: none; } }
@media screen and (max-width: 1100px) {${rowsAsCards('.wide .data', 5)}}
@media screen and (max-width: 720px) {
  header > div, main { padding-inline: 14px; } header nav { order: 1; width: 100%; gap: 16px; }
  .card { padding: 14px; } .figures { grid-template-columns: 1fr 1fr; gap: 10px; }
  input, select { font-size: 16px; } .ranges { width: 100%; } .ranges a { flex: 1; padding-inline: 0; text-align: center; }
  .more-filters { display: block; } .all-filters { display: none; } .more-filters .fields { margin-top: 10px; }
  .more-filters summary { cursor: pointer; }
  ${rowsAsCards('.data', 3)} .wide .data tbody tr { grid-template-columns: repeat(3, minmax(0, 1fr)); }
  .bill .data tbody tr { grid-template-columns: 1fr 1.2fr 2fr; }
}
@media print {
  @page { margin: 18mm; }
  body { --page: #fff; --card: #fff; --text: #000; --muted: #444; --rule: #ccc; }
  header, .skip, .screen { display: none; } main, .stack { display: block; padding: 0; } .scroll { overflow: visible; }
  .card { border: 0; padding: 0; margin-top: 24px; } tr, .total { break-inside: avoid; } h2 { break-after: avoid; }
}
`
