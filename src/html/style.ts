/** The colours of every page, light and dark. */
export const THEME_STYLE = `
:root {
  color-scheme: light dark;
  --page: #f6f7f9; --card: #fff; --text: #171c26; --muted: #566072; --rule: #e0e4ea;
  --cached: #0b8068; --written: #c77a0a; --fresh: #a3adbd; --accent: #3558d4; --bad: #b9302a;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #0f1218; --card: #181d26; --text: #e7eaf0; --muted: #9ca6b8; --rule: #2b3240;
    --cached: #35c29f; --written: #e9a63f; --fresh: #5b667a; --accent: #8aa4ff; --bad: #ff8d85;
  }
}
`

/** What the charts need, beside the theme. */
export const CHART_STYLE = `
.chart { margin: 0; min-width: 0; }
.chart figcaption { font-weight: 600; margin-bottom: 6px; }
.chart ul { list-style: none; margin: 0; padding: 0; }
.chart svg { display: block; overflow: visible; fill: currentColor; }
.chart text { fill: var(--muted); font-size: 12px; font-variant-numeric: tabular-nums; }
.chart .cached { color: var(--cached); } .chart .written { color: var(--written); }
.chart .fresh { color: var(--fresh); } .chart .accent { color: var(--accent); }
.chart .lost { color: var(--bad); }
.chart g, .chart rect { fill: currentColor; }
.chart .plot { padding: 14px 0 26px 58px; container-type: inline-size; }
.chart .grid { stroke: var(--rule); }
.chart .line { stroke: currentColor; stroke-width: 2; stroke-linecap: round; }
.chart .tip { fill: var(--text); opacity: 0; } .chart .tip:hover { opacity: .08; }
.chart .legend { display: flex; flex-wrap: wrap; gap: 2px 16px; font-size: 13px; }
.chart .legend li::before { content: ''; display: inline-block; margin-right: 6px; border: 5px solid; border-radius: 2px; }
.chart .legend span { color: var(--muted); }
.chart .bars li { display: grid; grid-template-columns: 1fr auto; gap: 3px 12px; margin: 10px 0; font-size: 14px; }
.chart .bars span { overflow-wrap: anywhere; }
.chart .bars b { font-weight: 600; font-variant-numeric: tabular-nums; }
.chart .bars svg { grid-column: 1 / -1; overflow: hidden; border-radius: 3px; }
.chart summary { color: var(--muted); font-size: 13px; cursor: pointer; width: fit-content; }
.chart details div { max-height: 260px; overflow: auto; }
.chart table { width: 100%; border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; }
.chart th, .chart td { padding: 3px 8px; text-align: right; font-weight: 400; border-bottom: 1px solid var(--rule); }
.chart tr > :first-child { padding-left: 0; text-align: left; }
@container (max-width: 380px) { .chart .middle { display: none; } }
`
