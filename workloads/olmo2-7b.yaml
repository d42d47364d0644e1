# OLMo 2 7B
format: 1
layers: 32
hidden_size: 4096
heads: 32
head_size: 128
mlp_size: 11008
vocabulary: 100352
context: 4096
qk_norm: true
qk_norm_per_head: true
