"""Child processes that a test starts, waits on by their output, and always ends."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from signal import SIGCONT, SIGKILL, SIGTERM

ROOT = Path(__file__).parents[2]
VERDICTBUS = [sys.executable, "-P", "-m", "verdictbus_cli"]


def environment(**extra):
    """Ours, with no broker named in it and with `verdictbus` and `python` on the PATH."""
    kept = {
        k: v for k, v in os.environ.items() if not k.startswith(("NATS_", "VERDICTBUS_", "OTEL_"))
    }
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return kept | {"PATH": path} | extra


def run_cli(*arguments, cwd=None, timeout=60, **variables):
    return subprocess.run(
        [*VERDICTBUS, *map(str, arguments)],
        cwd=cwd,
        env=environment(**variables),
        capture_output=True,
        text=True,
        timeout=timeout,
    )


class Process:
    def __init__(self, command, cwd=None, **variables):
        self.lines = []
        self._printed = threading.Condition()
        self._ended = False
        self._child = subprocess.Popen(
            list(map(str, command)),
            cwd=cwd,
            env=environment(**variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        self.pid = self._child.pid
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def output(self):
        return "".join(self.lines)

    def wait_for(self, text, timeout=60, count=1):
        """Returns the `count`th line that holds `text`."""
        return self._wait(lambda line: text in line, timeout, count)

    def wait_ready(self, timeout=60):
        self._wait(lambda line: line.startswith("ready"), timeout, 1)
        return self

    def signal(self, number):
        self._child.send_signal(number)

    def stop(self, number=SIGTERM, timeout=40):
        """Returns the exit status."""
        self.signal(number)
        self.signal(SIGCONT)
        return self.wait(timeout)

    def kill(self):
        return self.stop(SIGKILL)

    def wait(self, timeout=40):
        try:
            return self._child.wait(timeout)
        finally:
            self._child.kill()
            self._child.wait()
            self._reader.join(5)

    def _wait(self, matches, timeout, count):
        def found():
            return [line for line in self.lines if matches(line)][count - 1 :]

        with self._printed:
            self._printed.wait_for(lambda: found() or self._ended, timeout)
            assert found(), f"the awaited line never came:\n{self.output}"
            return found()[0]

    def _read(self):
        with self._child.stdout as output:
            for line in output:
                with self._printed:
                    self.lines.append(line)
                    self._printed.notify_all()
        with self._printed:
            self._ended = True
            self._printed.notify_all()
