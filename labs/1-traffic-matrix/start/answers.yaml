# A formula after each colon, such as 2 * batch * (dp - 1). The handout lists the names.
gradient_peer:
pipeline_peer:
gradient_bytes:
pipeline_bytes:
bytes_through_spines:
