# GLM-4.5-Air, a mixture of experts with 12B active
format: 1
layers: 46
hidden_size: 4096
heads: 96
kv_heads: 8
head_size: 128
mlp_size: 10944
vocabulary: 151552
context: 131072
qkv_bias: true
mtp_layers: 1
experts: {count: 128, active: 8, shared: 1, mlp_size: 1408, dense_layers: [0]}
