// ava awaits what `require` gives for a test file. This gives the import of the copy that compile.js made.
const { join, relative } = require('node:path')
const { pathToFileURL } = require('node:url')

require.extensions['.ts'] = (module, source) => {
  const name = relative(join(__dirname, '../..'), source).replace(/\.ts$/, '.js')
  module.exports = import(pathToFileURL(join(process.env.TEST_BUILD, name)))
}
