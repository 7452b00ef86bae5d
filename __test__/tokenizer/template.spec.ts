import test from 'ava'
import { callNative, native } from '../../src/native/index.ts'

const render = (template: string, context = '{}') => callNative(() => new native.ChatTemplate(template).render(context))

const CONTEXT =
  '{"v": {"z": [1.0, 1e-7, 1e21, null, true], "2": "é\\n\'", "id": 7960607143101464577, "e": {}}, "s": " a,b,c\\u001f"}'

// Each expectation is what transformers renders.
const CASES = [
  ['{{ v | tojson }}', '{"z": [1.0, 1e-07, 1e+21, null, true], "2": "é\\n\'", "id": 7960607143101464577, "e": {}}'],
  ['{{ v }}', "{'z': [1.0, 1e-07, 1e+21, None, True], '2': \"é\\n'\", 'id': 7960607143101464577, 'e': {}}"],
  ['{{ v.z[:2] | tojson(indent=2) }}{{ v.e | tojson(indent=2) }}', '[\n  1.0,\n  1e-07\n]{}'],
  [
    "{{ v | tojson(ensure_ascii=true, separators=(',', ':'), sort_keys=true) }}",
    '{"2":"\\u00e9\\n\'","e":{},"id":7960607143101464577,"z":[1.0,1e-07,1e+21,null,true]}',
  ],
  ["{{ '😀<&' | tojson(true) }}", '"\\ud83d\\ude00<&"'],
  ["{{ v.z | join(' ') }} {{ 'x' ~ v.z[1] }} {{ v.z[1] is number }}", '1.0 1e-07 1e+21 None True x1e-07 True'],
  ['{{ none is iterable }} {{ s is sequence }} {{ v is sequence }} {{ missing is iterable }}', 'False True True True'],
  ["[{{ s | trim }}][{{ s.strip() }}][{{ s.lstrip(' a') }}]", '[a,b,c][a,b,c][,b,c\u001f]'],
  [
    "{{ s.strip().rsplit(',', 1) }} {{ s.split(',', maxsplit=1)[0] }} {{ 'a  b'.split() }}",
    "['a,b', 'c']  a ['a', 'b']",
  ],
  [
    "{{ 'é=b'.partition('=') }} {{ 'é=b'.index('b') }} {{ 'ab'.removeprefix('a') }} {{ [3, 4].index(4) }}",
    "('é', '=', 'b') 2 b 1",
  ],
  ["{% for k, x in v.items() %}{% if k == 'id' %}{% break %}{% endif %}{{ k }}{% endfor %}{{ v.get('q', 5) }}", 'z25'],
  ['  {% if true %}\r\na\r\n  {% endif %}\r\nb\n', 'a\nb'],
  ['a {%- generation %}\n{% set s = 1 %}generation{% endgeneration -%} {{ s[1] }}', 'agenerationa'],
]

for (const [template, expected] of CASES) {
  test(`renders ${JSON.stringify(template)}`, (t) => t.is(render(template, CONTEXT), expected))
}

test('strftime_now gives the local date', (t) => {
  const today = () => new Date().toLocaleDateString('sv')
  t.true(
    [today(), render("{{ strftime_now('%Y-%m-%d') }}"), today()].some((day, at, [, ours]) => at !== 1 && day === ours),
  )
  t.regex(render("{{ strftime_now('%d %b %Y') }}"), /^\d\d [A-Z][a-z]{2} \d{4}$/)
})

test("raise_exception refuses with the template's own words, also from a macro", (t) => {
  t.throws(
    () => render("{% macro check() %}{{ raise_exception('Roles must alternate') }}{% endmacro %}{{ check() }}"),
    {
      code: 'template_refused',
      message: /: Roles must alternate$/,
    },
  )
})

test('a template that does not compile names its line', (t) => {
  t.throws(() => render('a\n{% if %}'), { code: 'invalid_template', message: /:2\)/ })
})

test('work, memory and depth are bounded', (t) => {
  const endless = '{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}'
  t.throws(() => render(endless), { code: 'template_refused', message: /too much work/ })
  const doubling = "{% set n = namespace(s='x') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}"
  t.throws(() => render(doubling), { code: 'template_refused' })
  t.throws(() => render('{% macro a() %}{{ a() }}{% endmacro %}{{ a() }}'), { code: 'template_refused' })
  t.throws(() => render('', `{"a":${'['.repeat(100_000)}`), { code: 'limit_exceeded' })
})
