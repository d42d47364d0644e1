# GLM-4.5, a mixture of experts with 32B active
format: 1
layers: 92
hidden_size: 5120
heads: 96
kv_heads: 8
head_size: 128
mlp_size: 12288
vocabulary: 151552
context: 131072
qkv_bias: true
qk_norm: true
mtp_layers: 1
experts: {count: 160, active: 8, shared: 1, mlp_size: 1536, dense_layers: [0, 1, 2]}
