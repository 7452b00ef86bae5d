#!/usr/bin/env bash
# Two questions on one long handbook. Look at usage.prompt_tokens_details.cached_tokens in each reply.
#   CACHEMETER_KEY=... examples/handbook/ask.sh MODEL
set -euo pipefail

handbook=$(printf 'Rule %d: ask before you pay for travel. ' {1..300})

for question in 'Who pays for a taxi?' 'Who pays for a hotel?'; do
  curl --silent --show-error --fail-with-body "${CACHEMETER_URL:-http://127.0.0.1:8787}/v1/chat/completions" \
    --header "Authorization: Bearer ${CACHEMETER_KEY:-demo-key}" \
    --header 'Content-Type: application/json' \
    --data @- <<JSON
{
  "model": "${1:-model}",
  "max_tokens": 50,
  "messages": [
    { "role": "system", "content": "$handbook" },
    { "role": "user", "content": "$question" }
  ]
}
JSON
  echo
done
