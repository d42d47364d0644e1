# Qwen3 8B
format: 1
layers: 36
hidden_size: 4096
heads: 32
kv_heads: 8
head_size: 128
mlp_size: 12288
vocabulary: 151936
context: 40960
qk_norm: true
