"""A real Prometheus and Pushgateway on loopback."""

import json
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import requests

from dev.cluster.api import Object, Objects
from dev.host.processes import Process, free_port
from dev.toolchain import tools


def answers(url: str) -> bool:
    try:
        return requests.get(url, timeout=5).ok
    except requests.RequestException:
        return False


class _Server(Process):
    def __init__(self, program: str, folder: Path, flags: Sequence[str]) -> None:
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        command = [tools.program(program), f"--web.listen-address={address}", *flags]
        super().__init__([str(word) for word in command], folder / f"{program}.log")

    def start(self) -> None:
        super().start()
        self.wait_until(lambda: answers(f"{self.url}/-/ready"))


class Prometheus(_Server):
    """Scrapes and evaluates rules every second. Its address and data survive a stop."""

    def __init__(
        self,
        folder: Path,
        scrape_configs: Sequence[Object] = (),
        rules: Sequence[Path] = (),
        flags: Sequence[str] = (),
        query_log: Path | None = None,
    ) -> None:
        config = {
            "global": {
                "scrape_interval": "1s",
                "evaluation_interval": "1s",
                "query_log_file": str(query_log or ""),
            },
            "scrape_configs": list(scrape_configs),
            "rule_files": [str(path) for path in rules],
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "prometheus.yaml").write_text(json.dumps(config))
        files = [f"--config.file={folder / 'prometheus.yaml'}", f"--storage.tsdb.path={folder / 'tsdb'}"]
        super().__init__("prometheus", folder, [*files, *flags])

    def query(self, promql: str) -> Objects:
        """The series of an instant query, each with `metric` and `value`."""
        answer = requests.get(f"{self.url}/api/v1/query", params={"query": promql}, timeout=30).json()
        if answer["status"] != "success":
            raise ValueError(f"{promql}: {answer['error']}")
        return list(answer["data"]["result"])


class Pushgateway(_Server):
    def __init__(self, folder: Path) -> None:
        super().__init__("pushgateway", folder, ["--persistence.file="])
        self.scrape_config = {
            "job_name": "pushgateway",
            "honor_labels": True,
            "static_configs": [{"targets": [urlsplit(self.url).netloc]}],
        }

    def push(self, job: str, text: str) -> None:
        """Replace a job's metrics with these, in the exposition format."""
        body = text.strip() + "\n"
        requests.put(f"{self.url}/metrics/job/{job}", data=body.encode(), timeout=30).raise_for_status()
