# Build from the repository's root: docker build -f deploy/Dockerfile -t verdictbus:local .

FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY bus bus
COPY gateway gateway
COPY interceptors interceptors
COPY deploy/verdictbus_cli deploy/verdictbus_cli
RUN python -m venv /opt/verdictbus \
    && /opt/verdictbus/bin/pip install --no-cache-dir -c constraints.txt ".[otlp,policies,sre]"

FROM python:3.11-slim
# For command hooks: the sandbox, and the JSON tool that shell scripts expect.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap jq \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/verdictbus /opt/verdictbus
ENV PATH=/opt/verdictbus/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
RUN useradd --uid 10001 --user-group --no-create-home verdictbus
# A worker looks here for its module.
WORKDIR /app
# A number, because Kubernetes cannot tell that a name is not root.
USER 10001:10001
ENTRYPOINT ["verdictbus"]
