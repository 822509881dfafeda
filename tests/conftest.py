import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports it
sys.path.insert(0, str(Path(__file__).parent / "support"))
