"""Speed, false positives and misses of Secrets: `python -m benchmarks.secrets [GITLEAKS_TOML]`."""

import base64
import json
import sys
import sysconfig
import time
from collections import Counter
from pathlib import Path
from urllib.parse import quote

if not __package__:
    sys.exit("run this with -m: as a script it would shadow the standard library's `secrets`")

from support.made_up_secrets import HEX, chars, github_token, known
from verdictbus.testing import context
from verdictbus_interceptors.policies import Secrets

KB = 1000
ROUNDS = 20

SURROUNDINGS = {
    "in prose": lambda text: f"Use {text}, please.",
    "in a shell line": lambda text: f"export VALUE='{text}'",
    "in JSON in JSON": lambda text: json.dumps({"result": json.dumps({"value": text})}),
    "in a Python repr": lambda text: repr({"value": f"first\n{text}"}),
    "percent-encoded": lambda text: quote(f"value={text}", safe=""),
    "split across two lines": lambda text: f"{text[: len(text) // 2]}\n{text[len(text) // 2 :]}",
    "in base64": lambda text: base64.b64encode(text.encode()).decode(),
}
WITHOUT_A_RULE = {
    "password in prose": lambda: f"my password is {chars(12)}",
    "hex API key": lambda: f"API_KEY={chars(32, HEX)}",
    "opaque bearer token": lambda: f"Authorization: Bearer {chars(40)}",
    "ODBC password": lambda: f"Server=db;Uid=app;Pwd={chars(14)};",
    "URL password with a slash": lambda: f"postgres://app:{chars(6)}/{chars(6)}@db.example",
}


def standard_library():
    root = Path(sysconfig.get_path("stdlib"))
    return {
        str(path.relative_to(root)): path.read_text(errors="replace")
        for path in sorted(root.rglob("*.py"))
        if not {"site-packages", "dist-packages"} & set(path.parts)
    }


def verdict(policy, value):
    return policy.intercept(context("post_tool_call", value=value))


def speed(policy, source):
    def repeated(piece):
        return lambda size: (piece * size)[:size]

    shapes = {
        "ordinary text": lambda size: source[:size],
        "ordinary text with a token": lambda size: f"{source[:size]} {github_token()}",
        "20-byte strings": lambda size: [f"{n:08} some words." for n in range(size // 20)],
        "nothing but tokens": lambda size: " ".join(github_token() for _ in range(size // 41)),
        "one endless token of prefixes": repeated("glpat-"),
        "JWT starts that never end": repeated("eyJ"),
        "key headers with no key": repeated("-----BEGIN " + "PRIVATE KEY-----\n"),
        "keys cut short": repeated("-----BEGIN " + f"PRIVATE KEY-----\n{chars(64)}"),
        "URLs with no @": repeated("a://b:"),
        "URLs with placeholders": repeated("a://b:*@"),
    }
    print("CPU ms per 100 KB with action: mask, best of 3, at 100 KB and at 1 MB")
    for name, make in shapes.items():
        small, large = (cpu_ms(policy, make(size * 100 * KB)) / size for size in (1, 10))
        print(f"  {name:32}{small:8.2f}{large:8.2f}")


def cpu_ms(policy, value):
    times = []
    for _ in range(3):
        start = time.process_time()
        verdict(policy, value)
        times.append(time.process_time() - start)
    return min(times) * 1000


def false_positives(policy, files):
    flagged = {
        name: found for name, text in files.items() if (found := verdict(policy, text).message)
    }
    megabytes = sum(map(len, files.values())) / KB / KB
    print(f"Standard library: {len(flagged)} of {len(files)} files ({megabytes:.1f} MB) denied")
    for name, found in flagged.items():
        print(f"  {name}: {found}")


def misses(policy):
    cases = [
        (name, surround("".join(parts)))
        for _ in range(ROUNDS)
        for parts in known().values()
        for name, surround in SURROUNDINGS.items()
    ]
    cases += [(name, make()) for name, make in WITHOUT_A_RULE.items() for _ in range(ROUNDS)]
    missed = Counter(name for name, value in cases if verdict(policy, value).decision.permits)
    print("Misses on a generated set")
    for name, total in Counter(name for name, _ in cases).items():
        print(f"  {name:32}{missed[name]:5} of {total}")


if __name__ == "__main__":
    gitleaks = sys.argv[1] if sys.argv[1:] else None
    library = standard_library()
    speed(Secrets(action="mask", gitleaks=gitleaks), "".join(library.values()))
    false_positives(Secrets(gitleaks=gitleaks), library)
    misses(Secrets(gitleaks=gitleaks))
