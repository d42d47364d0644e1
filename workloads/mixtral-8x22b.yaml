# Mixtral 8x22B
format: 1
layers: 56
hidden_size: 6144
heads: 48
kv_heads: 8
head_size: 128
mlp_size: 16384
vocabulary: 32000
context: 65536
experts: {count: 8, active: 2}
