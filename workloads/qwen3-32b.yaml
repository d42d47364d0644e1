# Qwen3 32B
format: 1
layers: 64
hidden_size: 5120
heads: 64
kv_heads: 8
head_size: 128
mlp_size: 25600
vocabulary: 151936
context: 40960
qk_norm: true
