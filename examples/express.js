// An Express route that calls OpenAI, with a line for each call's bill. It reads OPENAI_API_KEY.
import { meterFetch } from 'cachemeter'
import express from 'express'
import OpenAI from 'openai'

// One for the whole process: it explains a miss from the requests that it has seen.
const fetch = meterFetch({
  onReceipt({ model, tokens, cost }, { reason }) {
    console.log(`${model}: ${tokens.cacheRead} of ${tokens.input} tokens cached, $${cost?.total}; miss: ${reason}`)
  },
})
const openai = new OpenAI({ fetch })

const app = express()
app.post('/api/ask', express.json(), async (request, response) => {
  const reply = await openai.responses.create({ model: 'gpt-5-mini', input: String(request.body?.question) })
  response.json({ answer: reply.output_text })
})
const server = app.listen(Number(process.env.PORT ?? 3000), '127.0.0.1', () => {
  console.log(`Listening on http://127.0.0.1:${server.address().port}`)
})
