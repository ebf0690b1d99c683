"""Past these, a row or a setting is refused at once. They keep one absurd input from taking a machine down."""

MAX_LINE_BYTES = 16 << 20
MAX_DEPTH = 100
MAX_ID_BYTES = 1024
MAX_PIXELS = 100_000_000
MAX_SHARDS = 10_000
