"""A PEP 517 backend, so that pip can install from a checkout or a git URL. It runs ./dev package."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: Any = None) -> str:
    printed = subprocess.check_output([ROOT / "dev", "package"], text=True, env=without_pips_isolation())
    wheel = next(Path(line.rpartition(" (")[0]) for line in printed.splitlines() if ".whl (" in line)
    shutil.copyfile(wheel, Path(wheel_directory, wheel.name))
    return wheel.name


def without_pips_isolation() -> dict[str, str]:
    """pip hides all packages from the Python that it builds with, which would cripple that of ./dev's environment."""
    return {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONNOUSERSITE")}


def build_sdist(sdist_directory: str, config_settings: Any = None) -> str:
    version = re.findall(r"project\(mpconvert VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0]
    name = f"mpconvert-{version}"
    metadata = f"--add-virtual-file={name}/PKG-INFO:Metadata-Version: 2.1\nName: mpconvert\nVersion: {version}\n"
    archive = Path(sdist_directory, f"{name}.tar.gz").resolve()
    subprocess.check_call(["git", "archive", f"--prefix={name}/", metadata, "-o", archive, "HEAD"], cwd=ROOT)
    return archive.name
