"""Names that come from users' files: how they match, and how they are shown."""

import unicodedata


def fold(name: str) -> str:
    """What two spellings of one name share. Letter case and the encoding of accents differ between systems."""
    return unicodedata.normalize("NFC", name.casefold())


def printable(text: str) -> str:
    """`text` with escapes in place of anything a terminal would act on."""
    return "".join(repr(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)
