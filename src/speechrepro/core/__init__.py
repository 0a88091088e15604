"""What every study needs: audio, tables, array shards, seeds, devices, errors and progress."""
