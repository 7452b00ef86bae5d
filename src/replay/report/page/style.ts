export const PAGE_STYLE = `
* { box-sizing: border-box; }
body { margin: 0; background: var(--page); color: var(--text); font: 15px/1.5 system-ui, sans-serif; }
main { max-width: 1080px; margin: 0 auto; padding: 36px 20px 56px; }
a { color: var(--accent); }
h1 { margin: 2px 0 10px; font-size: clamp(22px, 5vw, 30px); line-height: 1.2; letter-spacing: -.01em; }
h2 { margin: 36px 0 4px; font-size: 19px; }
h3 { margin: 0; font-size: 16px; }
p { margin: 0; }
h1, h3, p, li, code { overflow-wrap: anywhere; }
code, pre { font: 13px/1.55 ui-monospace, SFMono-Regular, Menlo, Consolas, monospace; }
.note { color: var(--muted); font-size: 14px; }
.brand { margin-right: 8px; color: var(--muted); font-size: 13px; font-weight: 600; letter-spacing: .06em; text-transform: uppercase; }
.card { min-width: 0; margin-top: 12px; padding: 16px 18px; background: var(--card); border: 1px solid var(--rule); border-radius: 10px; }
.verdict { --tone: var(--muted); padding: 20px 22px; border-left: 6px solid var(--tone); }
.verdict.broken { --tone: var(--bad); }
.verdict.healthy { --tone: var(--cached); }
.verdict.unchecked { border-style: dashed; border-left-style: solid; }
.verdict .label { color: var(--tone); font-size: 13px; font-weight: 700; letter-spacing: .06em; text-transform: uppercase; }
.verdict p + p { margin-top: 4px; }
.warning { border-color: var(--bad); }
.figures { display: grid; grid-template-columns: repeat(auto-fit, minmax(140px, 1fr)); gap: 0 12px; margin: 12px 0 0; }
.figures dt { color: var(--muted); font-size: 13px; }
.figures dd { margin: 0; }
.figures b { display: block; font-size: 26px; font-weight: 650; line-height: 1.3; font-variant-numeric: tabular-nums; }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 400px), 1fr)); gap: 0 12px; }
.finding header { display: flex; flex-wrap: wrap; justify-content: space-between; gap: 2px 16px; }
.finding.urgent header b { color: var(--bad); }
.finding header b { color: var(--muted); font-weight: 600; font-variant-numeric: tabular-nums; }
.finding > * + * { margin-top: 10px; }
.excerpts { display: grid; grid-template-columns: auto 1fr; gap: 6px 12px; align-items: baseline; margin-bottom: 0; }
.excerpts dt { color: var(--muted); font-size: 13px; }
.excerpts dd { min-width: 0; margin: 0; }
pre { margin: 0; padding: 6px 10px; background: var(--page); border-radius: 6px; white-space: pre-wrap; overflow-wrap: anywhere; unicode-bidi: isolate; }
del, ins { padding: 1px 2px; border-radius: 3px; text-decoration: none; font-weight: 600; }
del { background: color-mix(in srgb, var(--bad) 20%, transparent); }
ins { background: color-mix(in srgb, var(--cached) 24%, transparent); }
del:empty, ins:empty { border-left: 2px solid var(--muted); padding: 1px 0; }
.scroll { overflow-x: auto; }
.scroll table { width: 100%; border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
.scroll th, .scroll td { padding: 7px 0 7px 18px; text-align: right; white-space: nowrap; vertical-align: top; }
.scroll thead th { color: var(--muted); font-size: 13px; font-weight: 500; }
.scroll tbody tr { border-top: 1px solid var(--rule); }
.scroll tr > :first-child { min-width: 170px; padding-left: 0; text-align: left; font-weight: 500; white-space: normal; overflow-wrap: anywhere; }
.scroll small { display: block; color: var(--muted); font-size: 13px; font-weight: 400; }
.card > ul { margin: 0; padding-left: 18px; }
main > details { margin-top: 12px; }
main > details > summary { cursor: pointer; overflow-wrap: anywhere; }
main > details > p, .card > figure + p { margin-top: 10px; }
@media (max-width: 640px) {
  main { padding: 20px 12px 40px; }
  .card { padding: 14px; }
  .figures > :nth-child(3) { grid-column: 1 / -1; }
  .scroll .wide { display: none; }
  .scroll th, .scroll td { padding-left: 10px; }
  .scroll thead th { white-space: normal; vertical-align: bottom; }
  .scroll tr > :first-child { min-width: 0; }
  .excerpts { grid-template-columns: 1fr; gap: 2px; }
}
@media print { body { background: none; } .card { break-inside: avoid; } }
`
