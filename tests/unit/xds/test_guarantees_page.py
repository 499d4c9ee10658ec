import re


def test_every_test_that_the_page_names_exists(pytestconfig):
    root = pytestconfig.rootpath
    named = re.findall(r"`([\w/]+\.py)::(\w+)`", (root / "docs/guarantees.md").read_text())
    assert named
    missing = [
        test for file, test in named if f"def {test}(" not in (root / "tests/system" / file).read_text()
    ]
    assert missing == []
