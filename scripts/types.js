// Writes index.d.ts and gateway.d.ts: the declarations of each entry, rolled up into one file.
import { execSync } from 'node:child_process'
import { rmSync } from 'node:fs'
import { resolve } from 'node:path'
import { Extractor, ExtractorConfig } from '@microsoft/api-extractor'

const ENTRIES = { 'index.d.ts': 'index.d.ts', 'gateway.d.ts': 'src/gateway/index.d.ts' }
/** Inside the package, so that its dependencies and `#binding` resolve. */
const FOLDER = 'target/types'
const compilerOptions = { module: 'nodenext', lib: ['es2024'], types: ['node'], strict: true, skipLibCheck: true }

rmSync(FOLDER, { recursive: true, force: true })
execSync(`tsc --emitDeclarationOnly --outDir ${FOLDER}`, { stdio: 'inherit' })
for (const [output, entry] of Object.entries(ENTRIES)) {
  const config = ExtractorConfig.prepare({
    packageJsonFullPath: resolve('package.json'),
    configObject: {
      projectFolder: process.cwd(),
      mainEntryPointFilePath: resolve(FOLDER, entry),
      newlineKind: 'lf',
      compiler: { skipLibCheck: true, overrideTsconfig: { compilerOptions, files: [resolve(FOLDER, entry)] } },
      dtsRollup: { enabled: true, untrimmedFilePath: resolve(output) },
    },
  })
  if (!Extractor.invoke(config, { localBuild: true }).succeeded) process.exit(1)
}
