"""Run the demo with the installed wsimil, and open its reports and its viewer.

Run it in an empty folder outside the checkout.
"""

import json
import re
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import wsimil

assert "site-packages" in wsimil.__file__, f"{wsimil.__file__} is not an installed copy"
assert Path(wsimil.__file__).with_name("py.typed").exists()
command = Path(sys.executable).with_name("wsimil")
subprocess.run([command, "fetch"], check=True)
start = time.monotonic()
subprocess.run([command, "demo", "demo"], check=True)
print(f"The demo took {time.monotonic() - start:.0f} s.")
assert json.loads(Path("demo/model/metrics.json").read_bytes())["slides"]["auc"]["value"] > 0.9
for report in Path("demo").glob("*/report.html"):
    assert "data:image" in report.read_text(encoding="utf-8")

arguments, get = (
    [command, "view", "demo/results", "--no-browser"],
    build_opener(ProxyHandler({})).open,
)
with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as viewer:
    try:
        link = re.search(r"http://\S+", viewer.stdout.readline())[0]
        parts = re.findall(r'"(\S+\.(?:js|css)\?\S+)"', get(link).read().decode())
        assert {Path(part.partition("?")[0]).suffix for part in parts} == {".js", ".css"}
        parts.append(f"slides/1/tissue/0/4/4?{link.partition('?')[2]}")
        assert all(get(urljoin(link, part)).read() for part in parts)
    finally:
        viewer.terminate()
print("The demo, its reports and the viewer work.")
