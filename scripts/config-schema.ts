// Prints the JSON Schema of the settings file:
// node --import @oxc-node/core/register scripts/config-schema.ts > config.schema.json

import { toJsonSchema } from '@valibot/to-json-schema'
import { configSchema } from '../src/cli/config.ts'
import { printJson } from '../src/cli/print/output.ts'

// `check` holds code, which a schema cannot. `readConfig` still runs it.
printJson({ title: 'cachemeter settings', ...toJsonSchema(configSchema, { ignoreActions: ['check'] }) })
