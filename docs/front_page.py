"""A MkDocs hook that makes the README the site's front page."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    readme, licence = ((ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "LICENSE"))
    readme = readme.replace("](docs/", "](").replace("](LICENSE)", "](LICENSE.txt)")
    files.append(File.generated(config, "index.md", content=readme))
    files.append(File.generated(config, "LICENSE.txt", content=licence))
    return files
