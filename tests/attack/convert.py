"""Downloads a model of the SmolLM2 family, and writes it as FOLDER/model.gguf with 8-bit weights."""

import json
import shutil
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

name, folder = sys.argv[1], Path(sys.argv[2])
files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
source = Path(snapshot_download(name, allow_patterns=files, local_dir=folder / "source"))
config, tokenizer, chat = (json.loads((source / file).read_text()) for file in files[:3])
heads, layers = config["num_attention_heads"], config["num_hidden_layers"]

out = gguf.GGUFWriter(folder / "model.gguf", "llama")
out.add_name(name)
out.add_block_count(layers)
out.add_context_length(config["max_position_embeddings"])
out.add_embedding_length(config["hidden_size"])
out.add_feed_forward_length(config["intermediate_size"])
out.add_head_count(heads)
out.add_head_count_kv(config["num_key_value_heads"])
out.add_rope_freq_base(config["rope_theta"])
out.add_layer_norm_rms_eps(config["rms_norm_eps"])

vocabulary = tokenizer["model"]["vocab"]
special = {token["content"] for token in tokenizer["added_tokens"]}
tokens = sorted(vocabulary, key=vocabulary.get)
out.add_tokenizer_model("gpt2")
out.add_tokenizer_pre("smollm")
out.add_token_list(tokens)
out.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
out.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]])
out.add_bos_token_id(config["bos_token_id"])
out.add_eos_token_id(config["eos_token_id"])
out.add_add_bos_token(False)
out.add_chat_template(chat["chat_template"])

# A safetensors file is the length of a JSON header, the header, and the tensors, which here are bfloat16.
raw = np.memmap(source / "model.safetensors", mode="r")
start = 8 + int.from_bytes(raw[:8], "little")
header = json.loads(bytes(raw[8:start]))
header.pop("__metadata__", None)
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
for key, tensor in header.items():
    assert tensor["dtype"] == "BF16", key
    first, last = tensor["data_offsets"]
    halves = np.asarray(raw[start + first : start + last]).view(np.uint16)
    weights = (halves.astype(np.uint32) << 16).view(np.float32).reshape(tensor["shape"])
    # llama.cpp rotates neighbouring rows of each head, where Transformers pairs its two halves.
    if key.endswith(("q_proj.weight", "k_proj.weight")):
        count = heads if "q_proj" in key else config["num_key_value_heads"]
        weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
    kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
    out.add_tensor(names.get_name(key, try_suffixes=[".weight"]), gguf.quantize(weights, kind), raw_dtype=kind)

out.write_header_to_file()
out.write_kv_data_to_file()
out.write_tensors_to_file()
out.close()
shutil.rmtree(source)
