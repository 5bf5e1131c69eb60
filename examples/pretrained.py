"""What the transformer examples share: a model's files, and text that is safe to print."""

import json
import re
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

FILES = ["config.json", "tokenizer.json", "model.safetensors"]


def fetch(model: str) -> Path:
    """`model` if it is a folder, or else a download of the Hugging Face model of that name."""
    if Path(model).is_dir():
        return Path(model)
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=FILES))
    except (OSError, ValueError) as error:
        raise ValueError(f"{model} is not a folder, and cannot be downloaded: {error}") from None


def read_config(folder: Path, **required: Any) -> dict[str, Any]:
    """The model's settings. Any of `required` that it states must have the value given here."""
    path = folder / "config.json"
    try:
        config: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    for key, value in required.items():
        if config.get(key, value) != value:
            raise ValueError(f"{path} has {key}={config[key]!r}, and this example needs {value!r}")
    return config


def read_tokenizer(folder: Path) -> Any:
    return Tokenizer.from_file(folder / "tokenizer.json").compile()


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: {error}") from None
    return [(number, line) for number, line in enumerate(lines, 1) if line.strip()]


def utf8_text(argument: str) -> str:
    """For argparse. Python lets stray bytes into an argument, and no tokenizer takes those."""
    return argument.encode().decode()


def visible(text: str) -> str:
    """`text` with its control characters spelled out, but for tabs and newlines, so that no terminal obeys them."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)
