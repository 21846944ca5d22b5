"""The whole speed table: ``python -m benchmarks``. Further arguments go to both of its parts."""

import subprocess
import sys

for part, threads in (("coding", "1"), ("speed", "2")):
    options = ["--threads", threads, "--rounds", "3", *sys.argv[1:]]
    subprocess.run([sys.executable, "-m", f"benchmarks.{part}", *options], check=True)
