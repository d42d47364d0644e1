# The testbed for x86-64 or arm64, run by an ordinary user. See docs/install.md.
# With --build-arg BASE=docker.io/library/ubuntu:22.04, p4lang's BMv2 and p4c are added where they can be had.
ARG BASE=docker.io/library/debian:12-slim
FROM $BASE

RUN useradd --create-home --shell /bin/bash testbed && install -d -o testbed /testbed /work
ENV HOME=/home/testbed PATH=/testbed/.venv/bin:$PATH LANG=C.UTF-8
# So that make, in a checkout that the host shares, leaves the host's .venv alone.
ENV TESTBED_VENV=/testbed/.venv
COPY --chown=testbed . /testbed

# doctor builds the engine. Any user may write to the cache and the environment, for `docker run --user`.
# A marking seed would end with the container, so a file stands where its folder would be.
RUN SUDO_USER=testbed PIP_NO_CACHE_DIR=1 bash /testbed/vagrant/provision.sh \
    && runuser -u testbed -- testbed doctor \
    && install -D /dev/null /home/testbed/.config/testbed \
    && chmod -R a+rX /testbed && chmod -R a+rwX /home/testbed /testbed/.venv /work \
    && apt-get clean && rm -rf /var/lib/apt/lists/*

USER testbed
WORKDIR /work
CMD ["bash"]
