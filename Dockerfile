FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY examples examples
COPY operator operator
# The locked pip is installed first, because the one that comes with Python may lack --build-constraint.
# py-rattler only fetches the sandbox's programs, and nothing is installed at run time.
RUN python -m venv /opt/sluice \
    && /opt/sluice/bin/pip install --no-cache-dir --constraint constraints.txt pip \
    && /opt/sluice/bin/pip install --no-cache-dir --constraint constraints.txt --build-constraint constraints.txt . \
    && /opt/sluice/bin/pip uninstall --yes py-rattler setuptools pip

FROM python:3.11-slim-bookworm
COPY --from=build /opt/sluice /opt/sluice
RUN groupadd --gid 65532 sluice \
    && useradd --uid 65532 --gid 65532 --no-create-home --shell /usr/sbin/nologin sluice
ENV PATH=/opt/sluice/bin:$PATH PYTHONUNBUFFERED=1
# Numbers, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["sluice"]
CMD ["--help"]
