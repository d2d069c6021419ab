"""The alert rules under promtool, and the example's routing through real Prometheus and Alertmanager."""

import contextlib
import email
import email.policy
import queue
import socketserver
import threading
from pathlib import Path

import yaml

from dev.cluster.monitoring import Pushgateway
from dev.host.processes import run
from dev.toolchain import tools
from tests.support.views import servers

CASES = Path(__file__).with_name("alert_cases.yaml")


def test_every_rule_fires_when_it_should_and_only_then():
    assert "SUCCESS" in run([tools.program("promtool"), "test", "rules", CASES])
    checks = [
        check for case in yaml.safe_load(CASES.read_text())["tests"] for check in case["alert_rule_test"]
    ]
    rules = [rule for group in servers.example("rules.yaml")["groups"] for rule in group["rules"]]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == {
        rule["alert"] for rule in rules
    }


@contextlib.contextmanager
def mail_server():
    mails = queue.Queue()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            for line in self.rfile:
                if line.startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    body = b"".join(iter(self.rfile.readline, b".\r\n"))
                    mails.put(email.message_from_bytes(body, policy=email.policy.default))
                self.wfile.write(b"221 bye\r\n" if line.startswith(b"QUIT") else b"250 ok\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}", mails
        server.shutdown()


def test_the_example_routes_to_slack_and_email(tmp_path):
    with contextlib.ExitStack() as stack:
        slack, messages = stack.enter_context(servers.webhook())
        smarthost, mails = stack.enter_context(mail_server())
        (tmp_path / "url").write_text(slack)
        (tmp_path / "password").write_text("not-a-password")
        config = servers.example("alertmanager.yaml")
        config["global"] |= {
            "slack_api_url_file": str(tmp_path / "url"),
            "smtp_auth_password_file": str(tmp_path / "password"),
            "smtp_smarthost": smarthost,
            "smtp_require_tls": False,
        }
        alertmanager = stack.enter_context(servers.alertmanager(tmp_path, config))
        operator = stack.enter_context(Pushgateway(tmp_path))
        operator.push(
            "operator",
            'trainwarden_job_stalled{namespace="team",trainingjob="bert"} 1\n'
            'trainwarden_node_gpu_fault{monitor="fleet",node="gpu-7"} 1',
        )
        stack.enter_context(servers.prometheus(tmp_path, [operator.scrape_config], alertmanager))

        posted = [messages.get(timeout=120)["attachments"][0] for _ in range(2)]
        texts = {each["title"]: each["text"] for each in posted}
        assert "kubectl trainwarden status -n team bert" in texts["TrainingJobStalled (firing)"]
        assert "A GPU of node gpu-7 has a hardware fault." in texts["GPUFault (firing)"]
        mail = mails.get(timeout=120)
        assert mail["To"] == "gpu-admins@example.com" and "GPUFault" in mail["Subject"]
        assert "A GPU of node gpu-7 has a hardware fault." in mail.get_body().get_content()
        assert mails.empty()
