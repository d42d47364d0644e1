# Mistral 7B, with a sliding window
format: 1
layers: 32
hidden_size: 4096
heads: 32
kv_heads: 8
head_size: 128
mlp_size: 14336
vocabulary: 32000
context: 32768
window: {size: 4096}
