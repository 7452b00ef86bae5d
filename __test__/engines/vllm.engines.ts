import test from 'ava'
import { billsWhatIsReused, keepsTenantsApart } from './contract.ts'
import { startPython } from './start.ts'

const vllm = await startPython(
  'vllm',
  `vllm.entrypoints.openai.api_server --enforce-eager --max-model-len 2048 --block-size 32 --kv-cache-memory-bytes 100000000
  --enable-prefix-caching --enable-prompt-tokens-details --enable-auto-tool-choice --tool-call-parser hermes --model`,
  {
    VLLM_NO_USAGE_STATS: '1',
    VLLM_HOST_IP: '127.0.0.1',
    VLLM_SERVER_DEV_MODE: '1',
    VLLM_CPU_OMP_THREADS_BIND: 'nobind',
  },
)
test.after.always(() => vllm.service.stop())

const losses = { 'a reset': () => fetch(`${vllm.origin}/reset_prefix_cache`, { method: 'POST' }) }
billsWhatIsReused(vllm, { blockTokens: 32, conversations: 10, losses })
keepsTenantsApart(vllm)
