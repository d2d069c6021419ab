# The image of the operator, the collector, and the files that are copied into training pods.
# With `--target tracer`, that of the optional node agent.
# BASE is any Debian image with Python 3.11 or later. The tests take their Python and Debian from this default.
ARG BASE=python:3.13-slim-trixie

FROM ${BASE} AS builder
RUN apt-get update -qq \
    && apt-get install -qq --no-install-recommends gcc libc6-dev \
        $(python3 -c 'import ensurepip' 2>/dev/null || echo python3-venv) >/dev/null
COPY requirements/runtime.txt requirements/build.txt /requirements/
# The optional secret is for networks whose proxy signs with a private certificate authority.
RUN --mount=type=secret,id=ca-bundle \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle; fi \
    && python3 -m venv /opt/build \
    && python3 -m venv --without-pip /opt/venv \
    && /opt/build/bin/pip install -q --no-cache-dir -r /requirements/build.txt \
    && /opt/build/bin/pip --python /opt/venv/bin/python install -q --no-cache-dir -r /requirements/runtime.txt

FROM builder AS project
COPY . /source
WORKDIR /source
# Byte code is checked against nothing, since copying between stages need not keep a file's time.
RUN /opt/build/bin/hatchling build -t wheel \
    && /opt/build/bin/pip --python /opt/venv/bin/python install -q --no-deps --no-compile --ignore-installed \
        --no-warn-script-location --root /out dist/*.whl \
    && python3 -m compileall -q --invalidation-mode unchecked-hash -s /out -p / /out/opt/venv/lib \
    && mkdir /out/opt/trainwarden \
    && cc -static -Os -s -o /out/opt/trainwarden/launcher operator/trainwarden/inject/launcher/*.c \
    && cc -shared -fPIC -nostdlib -fno-builtin -fno-stack-protector -U_FORTIFY_SOURCE -Os -s \
        -o /out/opt/trainwarden/preload.so operator/trainwarden/inject/preload/preload.c \
    && cp -r operator/trainwarden/inject/hook /out/opt/trainwarden/hook \
    && chmod -R a+rX /out

FROM ${BASE} AS runtime
# The official images have no byte code, so each start of a collector would compile the standard library again.
RUN python3 -m compileall -q -x /site-packages/ "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
# The user has no entry in /etc/passwd, so libraries need to be told its name and its home.
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1 HOME=/tmp USER=trainwarden

FROM builder AS tracer-parts
RUN apt-get update -qq && apt-get install -qq --no-install-recommends clang libbpf-dev >/dev/null
COPY requirements/tracer.txt /requirements/
RUN --mount=type=secret,id=ca-bundle \
    if [ -s /run/secrets/ca-bundle ]; then export PIP_CERT=/run/secrets/ca-bundle; fi \
    && /opt/build/bin/pip --python /opt/venv/bin/python install -q --no-cache-dir --no-warn-script-location \
        --root /out -r /requirements/tracer.txt
COPY operator/trainwarden/tracer/trace.bpf.c operator/trainwarden/tracer/kernel.h /source/
RUN mkdir /out/opt/trainwarden \
    && clang -target bpf -O2 -g -I"/usr/include/$(gcc -dumpmachine)" -c /source/trace.bpf.c \
        -o /out/opt/trainwarden/trace.bpf.o

# It stays root, since Kubernetes gives capabilities to no other user.
FROM runtime AS tracer
RUN apt-get update -qq && apt-get install -qq --no-install-recommends libbpf1 >/dev/null \
    && rm -rf /var/lib/apt/lists /var/cache/apt
ENTRYPOINT ["python", "-m", "trainwarden.tracer"]
COPY --from=builder /opt/venv /opt/venv
COPY --from=tracer-parts /out/opt /opt
COPY --from=project /out/opt/venv /opt/venv

FROM runtime
USER 65532:65532
ENTRYPOINT ["trainwarden"]
CMD ["run"]
COPY --from=builder /opt/venv /opt/venv
COPY --from=project /out/opt /opt
