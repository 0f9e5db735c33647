"""Has the program in draw/ make SVG files."""

import subprocess
from pathlib import Path

from ensemble import build


def draw(file: Path, data: str, *arguments: str) -> None:
    command = [build("-p", "zabra-draw")["zabra-draw"], *arguments]
    file.write_bytes(subprocess.check_output(command, input=data.encode()))
    print(f"drew {file}")
