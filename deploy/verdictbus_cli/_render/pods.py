"""Kubernetes pod templates: not root, read-only and probed."""

import hashlib

from verdictbus_cli._render.containers import (
    BROKER_COMMAND,
    BROKER_IMAGE,
    BROKER_PORT,
    BROKER_STORE,
    CONFIG_FOLDER,
    GRACE_SECONDS,
    OPS_PORT,
    USER_ID,
    Container,
)
from verdictbus_cli._render.output import Manifest


def full_name(name: str) -> str:
    return f"verdictbus-{name}"


def labels(name: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": "verdictbus", "app.kubernetes.io/component": name}


def service_pod(container: Container, image: str, secrets: bytes) -> Manifest:
    def probe(path: str, period: int, failures: int) -> Manifest:
        request = {"httpGet": {"path": path, "port": "ops"}, "timeoutSeconds": 3}
        return request | {"periodSeconds": period, "failureThreshold": failures}

    process = {
        "image": image,
        "command": container.command,
        "env": [{"name": name, "value": value} for name, value in container.variables.items()],
        "envFrom": [{"secretRef": {"name": full_name(container.name)}}],
        "ports": [{"name": "ops", "containerPort": OPS_PORT}],
        "startupProbe": probe("/healthz", 2, 60),
        "livenessProbe": probe("/healthz", 10, 3),
        "readinessProbe": probe("/readyz", 5, 2),
    }
    pod = _pod(container.name, process, secrets, has_files=bool(container.files))
    pod["metadata"]["annotations"] |= {
        "prometheus.io/scrape": "true",
        "prometheus.io/port": str(OPS_PORT),
    }
    pod["spec"]["topologySpreadConstraints"] = [
        {
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": labels(container.name)},
        }
    ]
    return pod


def broker_pod(config: bytes) -> Manifest:
    probe = {"tcpSocket": {"port": "nats"}}
    process = {
        "image": BROKER_IMAGE,
        "command": BROKER_COMMAND,
        "ports": [{"name": "nats", "containerPort": BROKER_PORT}],
        "volumeMounts": [{"name": "records", "mountPath": BROKER_STORE}],
        # It listens only once it has recovered its streams.
        "startupProbe": probe | {"periodSeconds": 2, "failureThreshold": 300},
        "livenessProbe": probe,
        "readinessProbe": probe,
    }
    return _pod("broker", process, config, has_files=True)


def _pod(name: str, process: Manifest, read_at_start: bytes, *, has_files: bool) -> Manifest:
    volumes: list[Manifest] = [{"name": "tmp", "emptyDir": {}}]
    mounts = [*process.get("volumeMounts", []), {"name": "tmp", "mountPath": "/tmp"}]
    if has_files:
        # Without a subPath, so that a changed file reaches the running pod.
        secret = {"secretName": full_name(f"{name}-files"), "defaultMode": 0o440}
        volumes.append({"name": "files", "secret": secret})
        mounts.append({"name": "files", "mountPath": CONFIG_FOLDER, "readOnly": True})
    container = {
        "name": "main",
        **process,
        "volumeMounts": mounts,
        "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"memory": "1Gi"}},
        "securityContext": {
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    # A changed Secret restarts nothing, but a changed template does.
    digest = f"sha256:{hashlib.sha256(read_at_start).hexdigest()}"
    return {
        "metadata": {"labels": labels(name), "annotations": {"verdictbus/secrets": digest}},
        "spec": {
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": USER_ID,
                "runAsGroup": USER_ID,
                "fsGroup": USER_ID,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "volumes": volumes,
        },
    }
