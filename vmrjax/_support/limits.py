"""The most that the readers accept, well above what real data needs. Each is checked before memory is spent."""

TEXT_FILE_BYTES = 256 * 2**20
JSON_NESTING = 32
TABLE_CELLS = 20_000_000
SENTENCE_CHARACTERS = 10_000
SECONDS = 10_000_000
# For one video: ten hours of 4,096-wide rows at one a second is just over half of this.
ARRAY_VALUES = 2**28
