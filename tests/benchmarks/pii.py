"""RedactPII's speed, its matches in the standard library, and its misses on generated text."""

import base64
import random
import string
import sys
import sysconfig
import time
from pathlib import Path

import phonenumbers
from phonenumbers import PhoneNumberFormat

from verdictbus.testing import context
from verdictbus_interceptors.policies import RedactPII

POLICY = RedactPII()
LIBRARY = Path(sysconfig.get_path("stdlib"))
SAMPLES = 200
FULL_WIDTH = str.maketrans(string.digits, "０１２３４５６７８９")
chance = random.Random(0)


def masked(content):
    transform = POLICY.intercept(context("output", content=content)).transform
    return transform.value["content"] if transform else content


def sources():
    for path in sorted(LIBRARY.rglob("*.py")):
        if not {"test", "site-packages", "dist-packages"} & set(path.relative_to(LIBRARY).parts):
            yield path.relative_to(LIBRARY), path.read_text(errors="replace")


def speed():
    def repeated(unit):
        return lambda size: unit * (size // len(unit))

    source = "".join(text for _, text in sources())
    cases = {
        "source code": lambda size: source[:size],
        "20-byte strings": lambda size: [f"order {n:08} ready" for n in range(size // 20)],
        "all personal data": repeated("bob@x.io +14155552671 4111111111111111 "),
        "one long word": lambda size: "a" * size + "@",
        **{repr(unit): repeated(unit) for unit in ("a@", "1", "4111 ", "111-", "DE00 ")},
        "'+1 1 1 ...'": repeated("+" + "1 " * 17),
    }
    print("CPU ms per 100 KB, at 100 KB and at 1 MB")
    for name, build in cases.items():
        row = []
        for hundreds in (1, 10):
            content, start = build(hundreds * 100_000), time.process_time()
            masked(content)
            row.append((time.process_time() - start) * 1000 / hundreds)
        print(f"{name:24}{row[0]:8.0f}{row[1]:8.0f}", flush=True)


def library():
    """Prints each changed line, since only reading it tells a real address from a false one."""
    files = dict(sources())
    print(f"{len(files)} files, {sum(map(len, files.values())) / 1e6:.1f} MB")
    for path, text in files.items():
        for before, after in zip(text.split("\n"), masked(text).split("\n"), strict=True):
            if before != after:
                print(f"{path}: {before.strip()}")


def some(alphabet, count):
    return "".join(chance.choices(alphabet, k=count))


def grouped(text, gap, size=4):
    return gap.join(text[at : at + size] for at in range(0, len(text), size))


def email():
    return f"{some(string.ascii_letters, 7)}@{some(string.ascii_lowercase, 6)}.example"


def card():
    prefix, length = chance.choice([("4", 16), ("51", 16), ("2221", 16), ("37", 15), ("6011", 16)])
    body = prefix + some(string.digits, length - len(prefix) - 1)
    products = "".join(str(int(digit) * (2 - at % 2)) for at, digit in enumerate(reversed(body)))
    return body + str(-sum(map(int, products)) % 10)


def iban():
    country, length = chance.choice([("DE", 18), ("FR", 23), ("ES", 20), ("BE", 12), ("PL", 24)])
    account = some(string.digits, length)
    check = 98 - int(account + "".join(str(ord(each) - 55) for each in country) + "00") % 97
    return f"{country}{check:02}{account}"


def phone(form, regions=None):
    region = chance.choice(regions or sorted(phonenumbers.SUPPORTED_REGIONS))
    number = phonenumbers.example_number(region)
    number.national_number += chance.randrange(100) - number.national_number % 100
    return phonenumbers.format_number(number, form)


FORMS = {
    "email": email,
    "email, accented": lambda: f"é{email()}",
    "card": card,
    "card, spaces": lambda: grouped(card(), " "),
    "card, hyphens": lambda: grouped(card(), "-"),
    "card, full-width digits": lambda: card().translate(FULL_WIDTH),
    "IBAN": iban,
    "IBAN, spaces, lower case": lambda: grouped(iban(), " ").lower(),
    "phone, E.164": lambda: phone(PhoneNumberFormat.E164),
    "phone, international": lambda: phone(PhoneNumberFormat.INTERNATIONAL),
    "phone, US": lambda: phone(PhoneNumberFormat.NATIONAL, ["US"]),
    # The policy was not designed for the rest.
    "phone, tel: URI": lambda: phone(PhoneNumberFormat.RFC3966).removeprefix("tel:"),
    "phone, any national form": lambda: phone(PhoneNumberFormat.NATIONAL),
    "phone, 00 for +": lambda: phone(PhoneNumberFormat.INTERNATIONAL).replace("+", "00"),
    "phone, US, bare digits": lambda: phone(PhoneNumberFormat.E164, ["US"])[2:],
    "email, [at]": lambda: email().replace("@", " [at] "),
    "email, %40": lambda: email().replace("@", "%40"),
    "email, base64": lambda: base64.b64encode(email().encode()).decode(),
    "email, Chinese mailbox": lambda: f"用户{email()[7:]}",
    "card, in pairs": lambda: grouped(card(), " ", 2),
    "card, over two lines": lambda: grouped(card(), "\n", 8),
    "IBAN, double spaces": lambda: grouped(iban(), "  "),
}


def misses():
    print(f"Not wholly masked, of {SAMPLES}")
    frames = ["{}", "Use {}.", "({})", "a,{},b", "**{}**", "on 2026-01-02 {} 3 times"]
    masks = ["[email]", "[card]", "[iban]", "[phone]"]
    for name, generate in FORMS.items():
        missed = sum(
            masked(frame.format(generate())) not in map(frame.format, masks)
            for frame in chance.choices(frames, k=SAMPLES)
        )
        print(f"{name:28}{missed:4}")


if __name__ == "__main__":
    parts = {"speed": speed, "library": library, "misses": misses}
    for part in sys.argv[1:] or parts:
        parts[part]()
