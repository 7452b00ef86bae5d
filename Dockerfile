# docker build --tag cachemeter .
# docker run --publish 127.0.0.1:8787:8787 --volume cachemeter:/data cachemeter serve --host 0.0.0.0 --upstream URL

FROM rust:1-slim-bookworm AS rust

# The full Node image has the C compiler that Rust needs.
FROM node:24-bookworm AS build
ENV RUSTUP_HOME=/usr/local/rustup CARGO_HOME=/usr/local/cargo PATH=/usr/local/cargo/bin:$PATH
COPY --from=rust /usr/local/rustup /usr/local/rustup
COPY --from=rust /usr/local/cargo /usr/local/cargo
WORKDIR /app

COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
# Before the TypeScript, so that a change there does not compile the Rust again.
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN npm run build:native
COPY tsconfig.json index.ts ./
COPY scripts scripts
COPY src src
RUN npm run build:ts && chmod +x dist/src/cli/main.js
# The image has the optional peers, for a fleet and for tracing. They stay at their locked versions.
RUN node -p 'Object.keys(require("./package.json").peerDependencies).map((name) => `dependencies[${name}]=*`).join("\n")' \
    | xargs npm pkg set \
  && npm pkg delete devDependencies peerDependencies peerDependenciesMeta \
  && npm prune --ignore-scripts

FROM node:24-bookworm-slim
COPY --from=build /app/package.json /app/
COPY --from=build /app/node_modules /app/node_modules
COPY --from=build /app/native /app/native
COPY --from=build /app/dist /app/dist
RUN ln -s /app/dist/src/cli/main.js /usr/local/bin/cachemeter && install -d -o node -g node /data

# The SQLite ledger, the spool and downloaded tokenizers all land in /data.
ENV NODE_ENV=production HF_HOME=/data/huggingface
USER node
WORKDIR /data
VOLUME /data
EXPOSE 8787
ENTRYPOINT ["cachemeter"]
CMD ["--help"]
