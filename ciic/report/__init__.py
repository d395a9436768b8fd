"""One self-contained page of scores, training curves and captioned photos."""
