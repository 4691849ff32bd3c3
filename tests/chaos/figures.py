"""A run's figures, as text."""

import itertools
from collections import Counter

from chaos.faults import KINDS
from chaos.traffic import FAILURE, PERMIT


def describe(result):
    permitted = {call.number for call in result.calls if call.heard == PERMIT}
    unheard = sum(event.permits and event.number not in permitted for event in result.stream)
    causes = Counter(call.cause for call in result.calls if call.heard == FAILURE)
    lines = [
        f"{len(result.calls)} emissions, {len(result.episodes)} faults, {result.seconds:.0f} s",
        f"heard: {dict(Counter(call.heard for call in result.calls))}",
        f"stream: {dict(Counter(event.kind for event in result.stream))}",
        f"permits recorded but not heard: {unheard}",
        f"slowest call: {max(call.ended - call.began for call in result.calls):.1f} s",
        *(
            f"{name}: {len(numbers)} {sorted(numbers)[:10]}"
            for name, numbers in result.breaches._asdict().items()
        ),
        f"\n{'fault':18}{'emissions':>10}{'failures':>10}  longest wait for any permit",
    ]
    for kind in KINDS:
        if spells := [calls for fault, calls in result.episodes if fault[:2] == kind]:
            heard = [call.heard for calls in spells for call in calls]
            gap = max(map(_longest_gap, spells))
            lines.append(
                f"{' '.join(kind):18}{len(heard):10}{heard.count(FAILURE):10}  {gap:.1f} s"
            )
    lines += ["", *(f"{count:6}  {cause}" for cause, count in causes.most_common(10))]
    return "\n".join(lines)


def _longest_gap(calls):
    times = [calls[0].began, *(call.ended for call in calls if call.heard == PERMIT)]
    return max((later - earlier for earlier, later in itertools.pairwise(times)), default=0)
