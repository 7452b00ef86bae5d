import { testLlama } from '../engines/llama.ts'

await testLlama(1)
