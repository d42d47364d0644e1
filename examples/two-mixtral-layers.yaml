# Two of the 32 layers of Mixtral 8x7B: the same messages, but fewer.
format: 1
layers: 2
hidden_size: 4096
heads: 32
kv_heads: 8
mlp_size: 14336
vocabulary: 32000
context: 32768
experts:
  count: 8
  active: 2
