# Llama 4 Scout's language model, with 16 experts
format: 1
layers: 48
hidden_size: 5120
heads: 40
kv_heads: 8
head_size: 128
mlp_size: 16384
vocabulary: 202048
context: 10485760
window: {size: 8192, chunked: true, full_every: 4}
experts: {count: 16, active: 1, shared: 1, mlp_size: 8192}
