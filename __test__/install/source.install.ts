// Installs the last commit, so what is not committed is not tested here.
import { pathToFileURL } from 'node:url'
import test from 'ava'
import { ROOT } from '../../scripts/release/project.ts'
import { Project } from './support/project.ts'
import { testTypes, testUses } from './support/uses.ts'

const project = new Project({ rust: true })

test.serial('git URL: it builds from source, and names no binary package', async (t) => {
  await project.npm('install', `git+${pathToFileURL(ROOT).href.replace(/\/$/, '')}`)
  t.notRegex(JSON.stringify(project.json('package-lock.json').packages), /"(node_modules\/)?cachemeter-\w+-\w+(-\w+)?"/)
  t.deepEqual(project.binaryPackages(), [])
})

testUses('git URL', project)
testTypes('git URL', project)
