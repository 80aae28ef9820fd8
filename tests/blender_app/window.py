"""A Blender window under Xvfb, driven by X11 mouse and key events."""

import json
import os
import subprocess
import textwrap
from pathlib import Path

import numpy as np
from PIL import Image
from support.polling import wait_until

WIDTH = 1920
HEIGHT = 1080


class Window:
    """All coordinates are window pixels from the bottom left, as in Blender."""

    def __init__(self, directory, environment):
        self.directory = directory
        self.log_path = directory / "log"
        command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", f"{WIDTH}x{HEIGHT}x24"]
        self.x_server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        display = f":{self.x_server.stdout.readline().strip()}"
        self.environment = {**environment, "DISPLAY": display, "WINDOW_DIRECTORY": str(directory)}
        script = Path(__file__).with_name("window_server.py")
        command = ["blender", "--offline-mode", "--window-geometry", "0", "0", str(WIDTH), str(HEIGHT), "-P", script]
        with self.log_path.open("w") as log_file:
            self.blender = subprocess.Popen(command, env=self.environment, stdout=log_file, stderr=log_file)

    def close(self):
        for process in (self.blender, self.x_server):
            process.terminate()
            process.wait()

    def run_code(self, code):
        """Execute `code` in Blender, and return the value that it assigns to `result`."""
        reply_path = self.directory / "reply"
        (self.directory / "partial_request").write_text(textwrap.dedent(code))
        (self.directory / "partial_request").rename(self.directory / "request")
        wait_until(lambda: reply_path.exists() or self.blender.poll() is not None, timeout_seconds=120)
        assert self.blender.poll() is None, self.log_path.read_text()
        reply = json.loads(reply_path.read_text())
        reply_path.unlink()
        assert "error" not in reply, reply["error"]
        return reply["result"]

    def evaluate_expression(self, expression):
        return self.run_code(f"result = {expression}")

    def send_input(self, *arguments):
        """Run xdotool, then wait for three iterations of Blender's event loop, which handle and draw the events."""
        subprocess.run(["xdotool", *map(str, arguments)], env=self.environment, check=True)
        for _ in range(3):
            self.run_code("")

    def move_mouse(self, x, y):
        self.send_input("mousemove", int(x) - 1, HEIGHT - int(y))
        self.send_input("mousemove", int(x), HEIGHT - int(y))

    def click_at(self, x, y):
        self.move_mouse(x, y)
        self.send_input("click", 1)

    def wait_for_outcome(self, slot="estimate"):
        """Return the level and the message with which the job of `slot` ends."""
        return wait_until(lambda: self.evaluate_expression(f"addon.jobs.outcomes.get({slot!r})"), timeout_seconds=300)

    def take_screenshot(self, name):
        """Return H x W x 3 uint8, bottom row first. TRANSNORMAL2_TEST_SHOTS names a directory that keeps the file."""
        path = Path(os.environ.get("TRANSNORMAL2_TEST_SHOTS", self.directory), f"{name}.png")
        self.run_code("get_area().tag_redraw()")
        self.send_input("sleep", 0.2)
        subprocess.run(["import", "-window", "root", path], env=self.environment, check=True)
        return np.array(Image.open(path).convert("RGB"))[::-1]
