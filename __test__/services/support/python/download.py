"""Usage: download.py MODEL FOLDER. Downloads a model's weights and tokenizer from Hugging Face."""

import sys

from huggingface_hub import snapshot_download

snapshot_download(sys.argv[1], local_dir=sys.argv[2], allow_patterns=["model.safetensors", "*config.json", "tokenizer.json"])
