"""Links and queues, which know no transport, and the loop that keeps them in step with the wall clock."""
