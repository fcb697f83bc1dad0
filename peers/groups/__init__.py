"""Consumer groups: several workers share one mailbox, partitioned by source."""
