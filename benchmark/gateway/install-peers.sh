#!/bin/sh
# Installs the gateways that benchmark/gateway.ts compares with, under the ignored .cache/ folder.
set -eu
folder="$(cd "$(dirname "$0")/../.." && pwd)/.cache/gateway-peers"
mkdir -p "$folder/portkey"

npm install --prefix "$folder/portkey" --ignore-scripts --no-audit --no-fund @portkey-ai/gateway@1.15.2

python3 -m venv "$folder/litellm"
"$folder/litellm/bin/pip" install --quiet 'litellm[proxy]==1.108.22'

python3 -m venv "$folder/routers"
"$folder/routers/bin/pip" install --quiet vllm-router==0.1.17 smg==1.13.0
