# GPT-2, 124M
format: 1
layers: 12
hidden_size: 768
heads: 12
mlp_size: 3072
vocabulary: 50257
context: 1024
positions: 1024
gated_mlp: false
qkv_bias: true
output_bias: true
mlp_bias: true
norm_bias: true
tied_embeddings: true
conv1d: true
