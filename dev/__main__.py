"""`python -m dev`: what the Makefile calls."""

import argparse
import os
import signal
import sys
from pathlib import Path

from dev import SetupError
from dev.demo import narration
from dev.generate import manifest, release
from dev.host import backend
from dev.host.processes import together
from dev.toolchain import builder, images, tools


def build_image(image: str, base: str | None) -> None:
    if not base and not backend.docker_runs() and not os.geteuid():
        base = images.base_for_buildah()  # needs no registry
    builder.build(image, base)


def main() -> None:
    parser = argparse.ArgumentParser("python -m dev")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="run the demo on a local cluster")
    commands.add_parser("preflight", help="check that this machine can run the tests")
    commands.add_parser("tools", help="fetch what the tests need")
    image = commands.add_parser("image", help="build the operator's image and the tracer's")
    image.add_argument("image")
    image.add_argument("base", nargs="?")
    commands.add_parser("manifest", help="rewrite the manifests in deploy/ from the chart")
    package = commands.add_parser("release", help="build the chart, manifests, wheel and krew archive")
    package.add_argument("image", help="where the image is published, as REPOSITORY:VERSION")
    package.add_argument("url", help="where the files of the release are published")
    package.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if arguments.command == "demo":
            narration.demo()
        elif arguments.command == "preflight":
            backend.check_user_namespaces()
            print(f"The end-to-end tests will use the {backend.chosen()} cluster.")
        elif arguments.command == "tools":
            together(
                narration.prepare, lambda: tools.fetch("pushgateway", "alertmanager", "victoria-metrics")
            )
        elif arguments.command == "manifest":
            manifest.write()
        elif arguments.command == "release":
            release.build(arguments.image, arguments.url, arguments.folder)
        else:
            build_image(arguments.image, arguments.base)
    except (SetupError, TimeoutError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        print("\nInterrupted; nothing is left running.", file=sys.stderr)
        sys.exit(130)


if __name__ == "__main__":
    main()
