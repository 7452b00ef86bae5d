#!/bin/sh
# Installs Dynamo's mocker and frontend, and the two routers, under the ignored .cache/ folder.
set -eu
folder="$(cd "$(dirname "$0")/../.." && pwd)/.cache/gateway-peers"

# Its full set of dependencies has one that only an optional timing model needs, and that does not install.
python3 -m venv "$folder/dynamo"
"$folder/dynamo/bin/pip" install --quiet --only-binary :all: ai-dynamo-runtime==1.6.1 aiohttp msgspec \
  prometheus-client pyzmq tqdm typing-extensions zstandard huggingface_hub pyyaml msgpack jsonschema
"$folder/dynamo/bin/pip" install --quiet --no-deps ai-dynamo==1.6.1

python3 -m venv "$folder/routers"
"$folder/routers/bin/pip" install --quiet vllm-router==0.1.17 smg==1.13.0
