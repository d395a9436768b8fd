"""One module for each command, with `add_arguments` and `run`.

They import what they need inside `run`, so that `ciic --help` does not wait for torch.
"""
