// cachemeter loads a native binary, which cannot be bundled.
export default { serverExternalPackages: ['cachemeter'] }
