# Llama 4 Maverick's language model, with 128 experts
format: 1
layers: 48
hidden_size: 5120
heads: 40
kv_heads: 8
head_size: 128
mlp_size: 16384
vocabulary: 202048
context: 1048576
window: {size: 8192, chunked: true, full_every: 4}
experts:
  count: 128
  active: 1
  shared: 1
  mlp_size: 8192
  dense_layers: [0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30, 32, 34, 36, 38, 40, 42, 44, 46]
