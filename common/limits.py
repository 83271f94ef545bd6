"""How large an input may be. docs/guides/data.md states these figures."""

JPEG_PIXELS = 250_000_000  # above a 200-megapixel telephone; other formats stop at Pillow's 178,956,970
IMAGE_BYTES = 2**30
TEXT_BYTES = 2**31
CAPTION_CHARACTERS = 10_000
CAPTION_FILE_BYTES = 2**22  # one image's own file
CHOSEN_WORDS = 256  # the most that a run sets text.max_words to by itself
SHEET_IMAGES = 10_000  # on the contact sheet of `data check`
JSON_DEPTH = 100
PICKLE_BYTES = 2**28
ARCHIVE_BYTES = 200 * 2**30
ARCHIVE_MEMBERS = 2_000_000
ARCHIVE_RATIO = 200  # unpacked size to packed size, once past ARCHIVE_RATIO_FROM bytes
ARCHIVE_RATIO_FROM = 2**28
