# GPT-2 XL, 1.5B
format: 1
layers: 48
hidden_size: 1600
heads: 25
mlp_size: 6400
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
