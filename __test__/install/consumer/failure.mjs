// Prints how createMeter fails. With an argument, it does so as if on that operating system.
if (process.argv[2]) Object.defineProperty(process, 'platform', { value: process.argv[2] })
const { CachemeterError, createMeter } = await import('cachemeter')
const error = await createMeter().catch((error) => error)
console.log(JSON.stringify({ ours: error instanceof CachemeterError, code: error.code, message: error.message }))
