import { join } from 'node:path'
import test from 'ava'
import { native } from '../../src/native/index.ts'
import { loadTokenizer, readTemplate } from '../../src/tokenizer/index.ts'
import { addedToken, folderWith, tinyRanks, tinyTokenizer } from './models.ts'

// No mistake here may reach the real hub.
process.env.HF_HUB_OFFLINE = '1'

const render = (template, context) => new native.ChatTemplate(template).render(JSON.stringify(context))
const withTokenizer = (t, files = {}) => folderWith(t, { 'tokenizer.json': tinyTokenizer(), ...files })

test('a folder, its tokenizer.json and its tokenizer_config.json name the same model', async (t) => {
  const config = { chat_template: '{{ 1 }}', bos_token: { content: '<s>' }, eos_token: 'b', pad_token: null }
  const folder = withTokenizer(t, {
    'tokenizer_config.json': { ...config, add_bos_token: true, extra_special_tokens: { image_token: 'a' } },
  })
  for (const name of ['', 'tokenizer.json', 'tokenizer_config.json']) {
    const tokenizer = await loadTokenizer(join(folder, name))
    t.deepEqual([...(await tokenizer.encode('ab ba'))], [3, 2, 1, 0])
    t.deepEqual(tokenizer.templates, { default: '{{ 1 }}' })
    t.deepEqual(tokenizer.templateVariables, { bos_token: '<s>', eos_token: 'b', image_token: 'a' })
    t.false(tokenizer.embedded)
  }
})

test('truncation, padding, BOS and how the file is saved change neither ids nor fingerprint', async (t) => {
  const shaped = tinyTokenizer({
    truncation: { direction: 'Right', max_length: 1, strategy: 'LongestFirst', stride: 0 },
    padding: { strategy: { Fixed: 9 }, direction: 'Right', pad_id: 4, pad_type_id: 0, pad_token: '<s>' },
    post_processor: { type: 'BertProcessing', sep: ['<s>', 4], cls: ['<s>', 4] },
  })
  const saved = `\ufeff${JSON.stringify(JSON.parse(shaped), null, 2).replaceAll('\n', '\r\n')}`
  const [plain, other] = await Promise.all(
    [tinyTokenizer(), saved].map((json) => loadTokenizer(folderWith(t, { 'tokenizer.json': json }))),
  )
  t.deepEqual([...(await other.encode('ab ab'))], [3, 2, 3])
  t.deepEqual(other.native.fingerprint, plain.native.fingerprint)
})

test('added tokens that only tokenizer_config.json lists are added', async (t) => {
  const added_tokens_decoder = { 4: addedToken(4, '<s>'), 5: { content: '<think>', special: false } }
  const tokenizer = await loadTokenizer(withTokenizer(t, { 'tokenizer_config.json': { added_tokens_decoder } }))
  t.deepEqual([...(await tokenizer.encode('a<think>'))], [0, 5])
  t.notDeepEqual(tokenizer.native.fingerprint, (await loadTokenizer(withTokenizer(t))).native.fingerprint)
})

test('templates are found where transformers looks, in its order', async (t) => {
  const templates = async (files) => (await loadTokenizer(withTokenizer(t, files))).templates
  const processor = { 'chat_template.json': { chat_template: 'processor' } }
  const named = [
    { name: 'rag', template: 'r' },
    { name: 'tool_use', template: 't' },
    { name: 'default', template: 'd' },
  ]
  const config = { ...processor, 'tokenizer_config.json': { chat_template: named } }
  const jinja = { 'chat_template.jinja': '\ufefffile', 'additional_chat_templates/tool_use.jinja': 'tools' }
  t.deepEqual(await templates({}), {})
  t.deepEqual(await templates(processor), { default: 'processor' })
  t.deepEqual(await templates(config), { default: 'd', toolUse: 't' })
  t.deepEqual(await templates({ ...config, ...jinja }), { default: 'file', toolUse: 'tools' })
})

test('a Kimi folder loads from its ranks, its settings and the text of its code', async (t) => {
  const code =
    'raise SystemExit\npat_str = "|".join(\r\n  [\r\n r"""[ab]+""",\n r"""[^ab]""",\n ]\n)\ndeep_sort_dict(tools)'
  const tokenizer = await loadTokenizer(
    folderWith(t, {
      'tiktoken.model': tinyRanks('ab', 'bc').replaceAll('\n', '\r\n'),
      'tokenization_kimi.py': code,
      'tokenizer_config.json': { added_tokens_decoder: { 258: { content: '[BOS]' } } },
      'chat_template.jinja': '\n{{ tools | tojson }}',
    }),
  )
  t.deepEqual([...(await tokenizer.native.encode('[BOS]abbc', true))], [258, 256, 98, 99])
  t.is(
    render(tokenizer.templates.default, { tools: [{ b: 1, a: { d: 1, c: 1 } }] }),
    '\n[{"a": {"c": 1, "d": 1}, "b": 1}]',
  )
})

test('a published rank file is known by its last line', async (t) => {
  const ranks = `${tinyRanks('ab')}${Buffer.from('自主性').toString('base64')} 163583\n`
  const { native: kimi } = await loadTokenizer(join(folderWith(t, { 'any.tiktoken': ranks }), 'any.tiktoken'))
  t.deepEqual([...(await kimi.encode('ab自主性<|reserved_token_163839|>', true))], [256, 163_583, 163_839])
})

test('a source that cannot be loaded is refused with its cause', async (t) => {
  const file = (name, content) => join(folderWith(t, { [name]: content }), name)
  const ranks = (content, settings = {}) => ({ ranks: file('ranks', content), pattern: '.', ...settings })
  const cases = [
    ['./no/such/model', /no file or folder at .*model$/],
    ['qwen.json', /no file or folder at .*qwen\.json$/],
    ['src/qwen', /no file or folder at .*write src\/qwen@main$/],
    ['', /empty/],
    [folderWith(t), /holds neither tokenizer\.json nor tiktoken\.model/],
    [file('tokenizer.json', tinyTokenizer().slice(0, 50)), /invalid JSON.*line 1/],
    [file('config.json', { architectures: [] }), /not a tokenizer\.json/],
    [file('tokenizer.json', 'version https://git-lfs.github.com/spec/v1\nsize 5\n'), /git lfs pull/],
    [file('tokenizer.json', tinyTokenizer().replace('"ab":3', '"ab":2147483647')), /2147483647 is not below/],
    [file('tokenizer.model', Buffer.of(10, 14, 10, 5, 200)), /SentencePiece/],
    [file('mine.tiktoken', tinyRanks('ab')), /give it as \{ ranks, pattern/],
    [withTokenizer(t, { 'tokenizer_config.json': '{,}' }), /tokenizer_config\.json is not valid JSON/],
    [ranks(`${tinyRanks()}oops\n`), /line 257/],
    [ranks(tinyRanks('a')), /listed twice/],
    [ranks('YQ== 0\n'), /no token stands for the byte 0x00/],
    [ranks(tinyRanks(), { pattern: '(' }), /pattern is not valid/],
    [ranks(tinyRanks(), { specialTokens: { x: 5 } }), /also a rank/],
    [ranks(tinyRanks(), { specialTokens: { x: 300, y: 300 } }), /same id/],
    [ranks(tinyRanks(), { specialTokens: { x: 2 ** 31 } }), /below 2\^31/],
    [{ ranks: './no.tiktoken', pattern: '.' }, /no such file/],
  ]
  for (const [source, message] of cases)
    await t.throwsAsync(loadTokenizer(source), { code: 'invalid_tokenizer', message })
})

test('a chatTemplate setting is Jinja, or a file that holds it', async (t) => {
  const named = [
    { name: 'default', template: '\nplain \n' },
    { name: 'tool_use', template: '{{ tools }}\n' },
  ]
  const folder = folderWith(t, {
    'a.jinja': '{{ 1 }}',
    'wide.jinja': Buffer.from('\ufeff{{ 1 }}', 'utf16le'),
    'named.json': { chat_template: named },
    'none.json': {},
  })
  t.is(await readTemplate('{{ 2 }}'), '{{ 2 }}')
  t.is(await readTemplate(join(folder, 'a.jinja')), '{{ 1 }}')
  const both = await readTemplate(join(folder, 'named.json'))
  t.deepEqual([render(both, { tools: null }), render(both, { tools: [1] })], ['\nplain ', '[1]'])
  for (const [name, message] of [
    ['b.jinja', /no file at/],
    ['none.json', /chat_template/],
    ['wide.jinja', /UTF-8/],
  ]) {
    await t.throwsAsync(readTemplate(join(folder, name)), { code: 'invalid_template', message })
  }
})
