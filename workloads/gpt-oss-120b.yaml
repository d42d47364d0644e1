# gpt-oss 120B, a mixture of experts with 5.1B active
format: 1
layers: 36
hidden_size: 2880
heads: 64
kv_heads: 8
head_size: 64
mlp_size: 2880
vocabulary: 201088
context: 131072
qkv_bias: true
output_bias: true
sinks: true
window: {size: 128, full_every: 2}
experts: {count: 128, active: 4, bias: true, router_bias: true}
