"""Region features in the layouts of other projects. Nothing here unpickles."""
