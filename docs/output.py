"""Run the manual's code blocks, and write what they print and draw back into its pages.

    python docs/output.py [PAGE ...]

A `text` block shows what the `python` or `sh` block before it printed. A picture pictures/NAME.png is the file NAME.png
that the page's code wrote, or the top of its NAME.html as Chromium draws it.
"""

import argparse
import contextlib
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", flags=re.DOTALL | re.MULTILINE)


def run(page: Path, folder: Path) -> list[str]:
    """Run the page's blocks in an empty folder, as one session. Return the real output for each `text` block."""
    (folder / "examples").symlink_to(ROOT / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    names = {}
    outputs = []
    printed = None
    text = page.read_text(encoding="utf-8")
    with contextlib.chdir(folder), mock.patch.dict(os.environ, PATH=path):
        for block in BLOCK.finditer(text):
            language, code = block.groups()
            if language == "python":
                above = "\n" * text.count("\n", 0, block.start(2))  # A traceback then points at the page's own line.
                with contextlib.redirect_stdout(io.StringIO()) as stream:
                    exec(compile(above + code, str(page), "exec"), names)
                printed = stream.getvalue()
            elif language == "sh":
                printed = subprocess.check_output(["sh", "-ec", code], encoding="utf-8")
            elif language == "text" and printed:
                outputs.append("".join(f"{line.rstrip()}\n" for line in printed.splitlines()))
                printed = None
            else:
                raise ValueError(f"{page.name}: a block must be python, sh, or the text that one printed:\n{code}")
    return outputs


def shown(page: Path) -> list[str]:
    """The page's `text` blocks, as they stand."""
    return [text for language, text in BLOCK.findall(page.read_text(encoding="utf-8")) if language == "text"]


def pictures(page: Path, folder: Path) -> dict[Path, Path]:
    """For each picture that the page shows, the file behind it that `run` left in the folder."""
    sources = {}
    for link in re.findall(r"\]\(((?:docs/)?pictures/[^)]+)\)", page.read_text(encoding="utf-8")):
        picture = page.parent / link
        written = [*folder.rglob(picture.name), *folder.rglob(f"{picture.stem}.html")]
        if len(written) != 1:
            raise ValueError(f"{page.name} shows {link}, so its code must write one {picture.stem}.png or .html.")
        sources[picture] = written[0]
    return sources


def photograph(html: Path, picture: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 900, "height": 760})
        tab.goto(html.as_uri())
        tab.screenshot(path=picture)


def refresh(page: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        outputs = iter(run(page, folder))
        for picture, source in pictures(page, folder).items():
            if source.suffix == ".html":
                photograph(source, picture)
            else:
                shutil.copyfile(source, picture)
    text = page.read_text(encoding="utf-8")
    text = BLOCK.sub(lambda block: f"```text\n{next(outputs)}```" if block[1] == "text" else block[0], text)
    page.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", nargs="*", type=Path, help="by default, all that show any output")
    for page in parser.parse_args().pages or filter(shown, PAGES):
        print(page, flush=True)
        refresh(page.resolve())


if __name__ == "__main__":
    main()
