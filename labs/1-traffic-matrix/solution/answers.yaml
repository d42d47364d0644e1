gradient_peer: s // dp * dp + (s + 1) % dp # the next server on its stage's ring
pipeline_peer: s + dp # the same replica's next stage
gradient_bytes: parameters / pp * (4 + 2) * (dp - 1) / dp
pipeline_bytes: batch / dp * sequence * hidden * 2
# One hop in per_leaf of each ring changes leaf. So do all pipeline messages, forward and backward.
bytes_through_spines: 6 * parameters * (dp - 1) / per_leaf + 2 * (pp - 1) * batch * sequence * hidden * 2
