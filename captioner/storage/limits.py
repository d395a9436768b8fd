"""Limits on users' input, far above real use. docs/data.md lists them."""

PIXELS = 150_000_000
CAPTION_CHARACTERS = 10_000
UPLOAD_BYTES = 50_000_000
# Requests that the endpoint holds at once, and how long an upload may pause.
OPEN_REQUESTS, STALL_SECONDS = 64, 30
REGIONS = 4096
FEATURE_WIDTH = 16_384
WEIGHTS = 1_000_000_000
# Images in a batch, and the side that photos are resized to.
BATCH, SIDE = 4096, 2048
# Photos that are extracted at once.
EXTRACTED = 256
# Captions that are searched at once. A wide beam gets fewer images.
SEARCH_ROWS = 4096
# JSON this deep is always read. Python's parser gives up at a depth that varies by version.
JSON_DEPTH = 100
# A user's own, for `decode.nouns`.
NOUNS = 20_000
