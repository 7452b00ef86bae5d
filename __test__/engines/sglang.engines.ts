import { fileURLToPath } from 'node:url'
import test from 'ava'
import { billsWhatIsReused, keepsTenantsApart } from './contract.ts'
import { startPython } from './start.ts'

const sglang = await startPython(
  'sglang',
  `sglang.launch_server --device cpu --attention-backend torch_native --sampling-backend pytorch --grammar-backend none
  --disable-overlap-schedule --context-length 2048 --max-total-tokens 2048 --page-size 16 --enable-cache-report --model-path`,
  {
    PYTHONPATH: fileURLToPath(new URL('.', import.meta.url)),
    SGLANG_USE_CPU_ENGINE: '1',
    SGLANG_HOST_IP: '127.0.0.1',
    TORCHDYNAMO_DISABLE: '1',
  },
)
test.after.always(() => sglang.service.stop())

const losses = { 'a reset': () => fetch(`${sglang.origin}/flush_cache?timeout=30`, { method: 'POST' }) }
billsWhatIsReused(sglang, { blockTokens: 16, conversations: 10, losses })
keepsTenantsApart(sglang)
