"""What sdk/lint and sdk/install say when Node.js is too old."""

import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

SDK = Path(__file__).resolve().parents[2]


class Scripts(unittest.TestCase):
    def start(self, script, version):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for tool in ["bash", "dirname", "realpath"]:
            (folder / tool).symlink_to(shutil.which(tool))
        if version != "none":
            (folder / "node").write_text(f"#!/bin/sh\necho {version}\n")
            (folder / "node").chmod(0o755)
        command = [SDK / script, folder / "into"]
        return subprocess.run(command, env={"PATH": str(folder)}, capture_output=True, text=True, check=False)

    def test_an_old_or_a_missing_node_is_named(self):
        for script in ["lint", "install"]:
            for version in ["v18.20.4", "v20.9.0", "v20.12.2", "none"]:
                ran = self.start(script, version)
                self.assertEqual(ran.returncode, 1)
                self.assertIn(f"20.13 or later, and PATH has {version};", ran.stderr)

    def test_a_new_node_passes(self):
        for version in ["v20.13.0", "v22.0.0"]:
            self.assertEqual(self.start("check-node", version).returncode, 0)
