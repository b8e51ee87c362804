"""Passwords, tokens and webhook secrets, from wherever the user keeps them."""

import os
from pathlib import Path

from stream_agg.errors import InputError


def find_secret(given: str | None, file: str | None, variable: str) -> str | None:
    """From the config file, a file that it names, the variable, or the file that VARIABLE_FILE names."""
    if secret := (given or ("" if file else os.environ.get(variable, ""))).strip():
        return secret
    if not (file := file or os.environ.get(f"{variable}_FILE")):
        return None
    try:
        secret = Path(file).read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:  # no path is shown, in case the secret was put in its place
        raise InputError(f"the file for {variable}: {getattr(error, 'strerror', 'not UTF-8 text')}") from None
    if not secret:
        raise InputError(f"the file for {variable} is empty")
    return secret


def require_secret(given: str | None, file: str | None, variable: str, key: str) -> str:
    if secret := find_secret(given, file, variable):
        return secret
    raise InputError(
        f"a {key} is needed: set {variable} or {variable}_FILE, or {key} or {key}_file in the config file"
    )
