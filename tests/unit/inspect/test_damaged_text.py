"""However a manifest is damaged, the answer is findings or a message, and what is accepted can be served."""

import io
import random
from pathlib import Path

from controlplane.envoy.renderer import render
from controlplane.files.catalog import STANDARD_INPUT, load
from controlplane.inspect.findings import findings
from controlplane.inspect.offline import state_of, with_unattached_routes_judged
from controlplane.translate.inputs import TranslationSettings

EXAMPLES = Path(__file__).parents[3] / "examples"
INSERTS = [
    *(bytes([each]) for each in b"\n\t\0\xff -:#&*!|>'\"[]{},?%@"),
    b"---\n",
    b"null",
    b"<<: ",
    b"items: ",
]


def damaged(rng, text):
    for _ in range(rng.randint(1, 3)):
        lines = text.splitlines(keepends=True)
        line, at = rng.randrange(len(lines)), rng.randrange(len(text))
        key = lines[line].partition(b":")[0]
        text = rng.choice(
            [
                text[:at] + rng.choice(INSERTS) + text[at:],
                text[:at] + text[at + rng.randint(1, 20) :],
                b"".join([*lines[:line], *lines[line + 1 :]]),
                b"".join([*lines[:line], lines[line].lstrip(), *lines[line + 1 :]]),
                b"".join(
                    [
                        *lines[:line],
                        key,
                        rng.choice([b": 1\n", b": []\n", b": {}\n", b":\n"]),
                        *lines[line + 1 :],
                    ]
                ),
            ]
        )
    return text


def test_damage_never_raises():
    rng, settings = random.Random(0), TranslationSettings()
    texts = [file.read_bytes() for file in sorted(EXAMPLES.glob("*.yaml"))]
    effects = set()
    for _ in range(200):
        catalog = load([STANDARD_INPUT], io.BytesIO(damaged(rng, rng.choice(texts))))
        state = state_of(catalog, settings, complete=True)
        render(state.configuration)
        effects.update(each.effect for each in findings(with_unattached_routes_judged(state, settings)))
    assert effects >= {"unreadable", "rejected", "closed", "ignored"}
