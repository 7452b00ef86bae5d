// A route handler that calls OpenAI, with a line for each call's bill. It reads OPENAI_API_KEY.
import { meterFetch } from 'cachemeter'
import { after } from 'next/server'
import OpenAI from 'openai'

const fetch = meterFetch({
  onReceipt({ model, tokens, cost }, { reason }) {
    console.log(`${model}: ${tokens.cacheRead} of ${tokens.input} tokens cached, $${cost?.total}; miss: ${reason}`)
  },
})

export async function POST(request) {
  const { question } = await request.json()
  const reply = await new OpenAI({ fetch }).responses.create({ model: 'gpt-5-mini', input: String(question) })
  // A serverless host may freeze the process once the reply is sent.
  after(() => fetch.flush())
  return Response.json({ answer: reply.output_text })
}
