# shellcheck shell=bash disable=SC2154 # `tools` is set by scripts/test-tools.
# A real, small model for the attack bench, and a server for it. The download is 3.4 GB.
from_conda llama 'llama.cpp=9222=cpu*'
from_pip gguf gguf==0.19.0 huggingface_hub==2.8.0
if stale model HuggingFaceTB/SmolLM2-1.7B-Instruct; then
    PYTHONPATH=$tools/gguf /usr/bin/python3 tests/attack/convert.py HuggingFaceTB/SmolLM2-1.7B-Instruct "$tools/model"
    echo HuggingFaceTB/SmolLM2-1.7B-Instruct >"$tools/model/.installed"
fi
