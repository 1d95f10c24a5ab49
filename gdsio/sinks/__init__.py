"""Where results go: shards, loose files, indexes and the record of what is done."""
