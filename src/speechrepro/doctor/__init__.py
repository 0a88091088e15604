"""Check a compute node and measure its rates, on random weights of the real sizes. Nothing is downloaded."""
