"""Run the ``python`` blocks of the README and of each page, in order. Blocks marked ``py`` are only shown."""

import contextlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

DOCS = Path(__file__).resolve().parent

for page in [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]:
    if blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL):
        print(f"{page.name}: {len(blocks)} examples", flush=True)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            (script := Path(page.stem + "_examples.py")).write_text("\n".join(blocks), encoding="utf-8")
            subprocess.run([sys.executable, script], stdout=subprocess.DEVNULL, check=True)
