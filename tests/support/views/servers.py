"""Prometheus, VictoriaMetrics and Alertmanager, set up from the files in examples/monitoring."""

import contextlib
import json
import os
import queue
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests
import yaml

from dev import REPO
from dev.cluster.monitoring import Prometheus, answers
from dev.host.processes import Process, free_port
from dev.toolchain import tools

EXAMPLES = REPO / "examples/monitoring"


def example(name):
    return yaml.safe_load((EXAMPLES / name).read_text())


@contextlib.contextmanager
def _serving(name, folder, flags, ready_path, wrapper=()):
    """`flags` may name {host} and {port}. Gives the URL."""
    place = {"host": "127.0.0.1", "port": free_port()}
    url = "http://{host}:{port}".format(**place)
    command = [*wrapper, tools.program(name), *(flag.format(**place) for flag in flags)]
    with Process(command, folder / f"{name}.log") as process:
        process.wait_until(lambda: answers(url + ready_path))
        yield url


@contextlib.contextmanager
def webhook():
    """Gives its URL, and a queue of the bodies posted to it."""
    bodies = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"ok")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


def alertmanager(folder, config):
    config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    (folder / "alertmanager.yaml").write_text(json.dumps(config))
    flags = [f"--config.file={folder}/alertmanager.yaml", f"--storage.path={folder}/alertmanager"]
    flags += ["--web.listen-address={host}:{port}", "--cluster.listen-address="]
    # Debian's build reads its templates from /usr/share, so it gets a mount table of its own.
    share = tools.program("alertmanager").parents[1] / "share"
    private = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    wrapper = [*private, "sh", "-c", 'mount --bind "$0" /usr/share && exec "$@"', share]
    return _serving("alertmanager", folder, flags, "/-/ready", wrapper)


def prometheus(folder, scrape_configs, alertmanager_url):
    server = Prometheus(folder, scrape_configs, rules=[EXAMPLES / "rules.yaml"])
    config = json.loads((folder / "prometheus.yaml").read_text())
    targets = [alertmanager_url.removeprefix("http://")]
    config["alerting"] = {"alertmanagers": [{"static_configs": [{"targets": targets}]}]}
    (folder / "prometheus.yaml").write_text(json.dumps(config))
    return server


def api_proxy(api, folder):
    flags = ["proxy", f"--kubeconfig={api.kubeconfig}", "--address={host}", "--port={port}"]
    return _serving("kubectl", folder, flags, "/version")


def scrape_configs(proxy_url):
    """The example's, by way of the API server, since pods cannot be reached from outside the cluster."""
    configs = example("prometheus.yaml")["scrape_configs"]
    pod = [f"__meta_kubernetes_{name}" for name in ("namespace", "pod_name", "pod_container_port_number")]
    for config in configs:
        config["kubernetes_sd_configs"][0]["api_server"] = proxy_url
        config["relabel_configs"] += [
            {"source_labels": ["__address__"], "target_label": "instance"},
            {"target_label": "__address__", "replacement": proxy_url.removeprefix("http://")},
            {
                "source_labels": pod,
                "regex": "(.+);(.+);(.+)",
                "target_label": "__metrics_path__",
                "replacement": "/api/v1/namespaces/$1/pods/$2:$3/proxy/metrics",
            },
        ]
    return configs


def victoria_metrics(folder, configs):
    config = {"global": {"scrape_interval": "2s"}, "scrape_configs": configs}
    (folder / "scrape.yaml").write_text(json.dumps(config))
    flags = [f"-promscrape.config={folder}/scrape.yaml", f"-storageDataPath={folder}/victoria"]
    flags += ["-httpListenAddr={host}:{port}", "-promscrape.kubernetesSDCheckInterval=1s"]
    flags += ["-search.latencyOffset=1s", "-search.disableCache"]
    return _serving("victoria-metrics", folder, flags, "/health")


def targets(url):
    return requests.get(f"{url}/api/v1/targets", timeout=30).json()["data"]["activeTargets"]


def with_targets(configs, found):
    """Debian builds Prometheus without Kubernetes discovery, so it relabels what VictoriaMetrics found."""
    for config in configs:
        del config["kubernetes_sd_configs"]
        labels = [each["discoveredLabels"] for each in found if each["labels"]["job"] == config["job_name"]]
        config["static_configs"] = [
            {
                "targets": [each["__address__"]],
                "labels": {key: value for key, value in each.items() if re.fullmatch(r"__meta_\w+", key)},
            }
            for each in labels
        ]
    return configs
