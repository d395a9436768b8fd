"""What the standard metrics miss in captions: gender errors, grammar, repeats and partners."""
