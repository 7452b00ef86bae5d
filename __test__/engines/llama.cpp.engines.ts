import test from 'ava'
import { PATHS } from '../gateway/support.ts'
import { startLlama } from '../services/support/llama.ts'
import { open } from './contract.ts'
import { testLlama } from './llama.ts'

await testLlama(10)

const CAPITALS =
  `France:Paris Japan:Tokyo Italy:Rome Spain:Madrid Egypt:Cairo Germany:Berlin Russia:Moscow China:Beijing
  Canada:Ottawa Greece:Athens Peru:Lima Kenya:Nairobi Norway:Oslo Poland:Warsaw Cuba:Havana Iran:Tehran Ireland:Dublin
  Austria:Vienna Portugal:Lisbon Thailand:Bangkok`
    .split(/\s+/)
    .map((pair) => pair.split(':'))

test.serial('a tagged tenant gets as many right answers as an untagged one, near enough', async (t) => {
  const llama = await startLlama()
  t.teardown(() => llama.service.stop())
  const { json, key, keyFor } = await open(t, llama)
  const answersFor = async (secret) => {
    const answers: string[] = []
    for (const [country] of CAPITALS) {
      const messages = [{ role: 'user', content: `What is the capital of ${country}?` }]
      const reply = await json(
        PATHS.chat,
        { model: 'model', messages, temperature: 0, max_tokens: 16 },
        { key: secret },
      )
      answers.push(reply.choices[0].message.content)
    }
    return answers
  }
  const [plain, tagged] = [await answersFor(key), await answersFor(await keyFor('acme'))]
  const right = (answers) => answers.filter((answer, index) => answer.includes(CAPITALS[index][1])).length
  const same = plain.filter((answer, index) => answer === tagged[index]).length
  t.log(
    `of ${CAPITALS.length}: ${right(plain)} right without the tag, ${right(tagged)} with it, ${same} the same word for word`,
  )
  t.true(right(tagged) >= right(plain) - 3)
})
