import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[3]


def test_every_metric_is_documented_and_no_other():
    sources = "".join(path.read_text() for path in (ROOT / "controlplane").rglob("*.py"))
    defined = re.findall(r'(?:Counter|Gauge|Histogram|MetricFamily)\(\s*"(holdfast_\w+)"', sources)
    documented = re.findall(r"^\| `(holdfast_\w+)`", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(defined)


def test_every_alert_is_documented_and_no_other():
    (group,) = yaml.safe_load((ROOT / "charts/holdfast/files/alerts.yaml").read_text())["groups"]
    documented = re.findall(r"^\| (Holdfast\w+)", (ROOT / "docs/alerts.md").read_text(), re.MULTILINE)
    assert documented == [rule["alert"] for rule in group["rules"]]
