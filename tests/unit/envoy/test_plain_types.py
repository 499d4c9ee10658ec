import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples" / "quickstart.yaml"
SCRIPT = """
import pathlib, sys
if sys.argv[1] == "validating":
    import envoy_data_plane.google.protobuf
from controlplane.envoy.renderer import render
from controlplane.files.manifests import objects_from_yaml
from controlplane.translate.translator import translate
from envoy_data_plane.envoy.config.route.v3 import Route

assert hasattr(Route, "__pydantic_validator__") == (sys.argv[1] == "validating")
fleets = render(translate(objects_from_yaml(pathlib.Path(sys.argv[2]).read_text())))
for resources in fleets.values():
    print(sorted((key, resource.version) for key, resource in resources.items()))
"""


def rendered(mode):
    return subprocess.check_output([sys.executable, "-c", SCRIPT, mode, EXAMPLE], text=True)


def test_plain_and_validating_classes_give_the_same_bytes():
    plain = rendered("plain")
    assert "tcp-" in plain
    assert plain == rendered("validating")
