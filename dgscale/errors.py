"""Failures that a user can put right. The command line shows them as one message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

_LIST_AT_MOST = 12


class DgscaleError(Exception):
    """Its message names the cause and the remedy."""

    exit_status = 1


def suggest(name: str, known: Iterable[str]) -> str:
    """The near matches of `name` and, when they are few, all the choices. Empty or starting with a space."""
    choices = sorted(known)
    folded = {choice.casefold(): choice for choice in choices}
    near = [folded[match] for match in get_close_matches(name.casefold(), folded, n=3)]
    near = near or [choice for key, choice in folded.items() if name and name.casefold() in key][:3]
    text = f" Did you mean {' or '.join(near)}?" if near else ""
    return text + (f" Choose from: {', '.join(choices)}." if 0 < len(choices) <= _LIST_AT_MOST else "")


def unknown(kind: str, name: str, known: Iterable[str]) -> DgscaleError:
    return DgscaleError(f"Unknown {kind} '{name}'.{suggest(name, known)}")


def summary(error: BaseException) -> str:
    """Another library's exception, cut to a clause that fits inside one of our messages."""
    text = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
    return (text if len(text) <= 200 else text[:200] + " [...]").rstrip(".")


def check_version(found: object, supported: int, what: object) -> None:
    """Refuse a stored format that this release does not know."""
    if not isinstance(found, int) or found > supported:
        raise DgscaleError(
            f"{what} has format version {found}, and this dgscale reads up to version {supported}. Upgrade dgscale."
        )
