"""The real worker, as a child process."""

import os
import subprocess
from pathlib import Path

from tests.cluster import wait_until

PROGRAM = Path(os.environ["EXTENSION_DIR"], "pg-freshness-worker")


class Worker:
    """It has no environment but the one given, and `directory` is its home. Leaving a `with` block kills it."""

    def __init__(self, directory: Path, *arguments: str | Path, config: str = "", **environment: str) -> None:
        number = len(list(directory.glob("worker-*.log")))
        self.output, self.config = directory / f"worker-{number}.log", directory / f"worker-{number}.toml"
        self.config.write_text(config)
        command: list[str | Path] = [PROGRAM, "--config", self.config, *arguments]
        with self.output.open("w") as output:
            self.process = subprocess.Popen(command, stderr=output, env={"HOME": str(directory)} | environment)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def log(self) -> str:
        return self.output.read_text()

    def wait_for(self, text: str) -> None:
        wait_until(lambda: text in self.log or self.process.poll() is not None)
        assert text in self.log, self.log

    def ends(self, status: int = 0) -> str:
        """Waits for it to exit with this status, and returns its log."""
        assert self.process.wait(120) == status, self.log
        return self.log

    def stop(self) -> str:
        self.process.terminate()
        return self.ends()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
