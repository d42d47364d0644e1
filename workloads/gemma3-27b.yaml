# Gemma 3 27B's language model
format: 1
layers: 62
hidden_size: 5376
heads: 32
kv_heads: 16
head_size: 128
mlp_size: 21504
vocabulary: 262208
context: 131072
norms: 4
qk_norm: true
tied_embeddings: true
window: {size: 1024, full_every: 6}
