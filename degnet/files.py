"""Writing files whole or not at all, and recognising our own when they are read back."""

import hashlib
import json
import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from degnet.errors import DegnetError

StrPath = str | os.PathLike[str]

FORMAT_VERSIONS = {"model": 1, "generated set": 1, "result": 1}


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Replace no file until every one is safely on disk."""
    contents = {path.expanduser(): content for path, content in contents.items()}
    drafts = {path: path.with_name(f".{uuid.uuid4().hex}.partial") for path in contents}
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise DegnetError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        for draft in filter(Path.exists, drafts.values()):
            draft.unlink()


def check_writable(path: Path, force: bool) -> None:
    """Fail before the work rather than after it."""
    path = path.expanduser()
    if path.is_dir():
        raise DegnetError(f"{path} is a folder. Give the name of a file to write.")
    if path.exists() and not force:
        raise DegnetError(f"{path} exists. Choose another name, or pass --force to overwrite it.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise DegnetError(f"Cannot write {path}: {folder} is not a writable folder.")


def existing(path: StrPath) -> Path:
    found = Path(path).expanduser()
    if not found.exists():
        raise DegnetError(f"{path} does not exist. Check the path.")
    return found


def read_text(path: StrPath) -> str:
    try:
        return existing(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DegnetError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error


def json_bytes(value: object) -> bytes:
    return json.dumps(value, indent=2).encode() + b"\n"


def fingerprint(*parts: object) -> str:
    """A short digest of plain values: it changes when any of them does."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def seal(kind: str, content: Mapping[str, Any]) -> str:
    """A JSON document that carries its kind, its format version and a checksum."""
    header = {"kind": kind, "version": FORMAT_VERSIONS[kind], "checksum": fingerprint(content)}
    return json.dumps({**header, "content": content})


def unseal(kind: str, document: str | bytes, path: Path) -> dict[str, Any]:
    try:
        sealed = json.loads(document)
        if sealed["kind"] != kind:
            raise DegnetError(f"{path} holds a {sealed['kind']}, not a {kind}.")
        if sealed["version"] > FORMAT_VERSIONS[kind]:
            raise DegnetError(
                f"{path} has {kind} format {sealed['version']}, from a newer degnet. This one "
                f"reads up to format {FORMAT_VERSIONS[kind]}: upgrade degnet."
            )
        if sealed["checksum"] != fingerprint(sealed["content"]):
            raise damaged(path, "its checksum does not match")
        return dict(sealed["content"])
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, f"it is not a whole {kind}") from error


def damaged(path: Path, cause: object) -> DegnetError:
    return DegnetError(f"{path} is truncated or corrupted ({cause}). Restore it or make it again.")
