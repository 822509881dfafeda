"""Opens a page in headless Firefox."""

import json
import subprocess

from harness import helper_program

# The page may print and close itself. With no name ever resolved, the browser reaches nothing outside.
PREFERENCES = {
    "browser.dom.window.dump.enabled": True,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
}


def probe_page(page, script, folder, width=1200):
    """What `script`, run at the end of the page, leaves in the object `seen`."""
    (folder / "profile").mkdir()
    lines = [f"user_pref({json.dumps(key)}, {json.dumps(value)});\n" for key, value in PREFERENCES.items()]
    (folder / "profile" / "user.js").write_text("".join(lines))
    probe = f"<script>const seen = {{}};\n{script}\ndump('\\nseen: ' + JSON.stringify(seen) + '\\n');</script>"
    (folder / "probed.html").write_text(page + probe)
    command = [helper_program("firefox"), "--headless", "--no-remote", "--profile", folder / "profile"]
    command += ["--window-size", str(width), "--screenshot", folder / "page.png", (folder / "probed.html").as_uri()]
    environment = {"HOME": folder, "LD_LIBRARY_PATH": helper_program("firefox").parents[1] / "lib"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False, env=environment)
    found = [line.removeprefix("seen: ") for line in done.stdout.splitlines() if line.startswith("seen: ")]
    assert found, done.stdout + done.stderr
    return json.loads(found[0])
