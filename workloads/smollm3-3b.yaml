# SmolLM3 3B
format: 1
layers: 36
hidden_size: 2048
heads: 16
kv_heads: 4
head_size: 128
mlp_size: 11008
vocabulary: 128256
context: 65536
tied_embeddings: true
