"""Our commands, run as a user would."""

import json
import re
import shlex
import subprocess

import yaml

from tests.lab import eventually, fetch, program


def holdfast(*arguments):
    return subprocess.run([program("holdfast"), *arguments], capture_output=True, text=True, timeout=120)


def save(file, objects):
    """In one step, as editors do."""
    draft = file.with_name(".draft")
    draft.write_text(objects if isinstance(objects, str) else yaml.safe_dump_all(objects))
    draft.replace(file)
    return file


def save_many(file, objects):
    return save(file, "\n---\n".join(map(json.dumps, objects)))


def printed(process, pattern, count=1):
    """Waits until the process has printed that many matches."""

    def matches():
        found = re.findall(pattern, process.log)
        return found if len(found) >= count else None

    return process.wait_until(matches, 120, f"prints {pattern}")


def follow_curl_line(line):
    """Sends what curl would, since curl may not be installed."""
    program_name, *flags, url = shlex.split(line)
    assert program_name == "curl"
    assert set(flags[::2]) <= {"-H"}
    port, path = re.fullmatch(r"http://127\.0\.0\.1:(\d+)(/.*)", url).groups()
    return fetch("127.0.0.1", int(port), path, headers=dict(each.split(": ") for each in flags[1::2]))


def answers(port, path, status=200):
    return eventually(lambda: (response := fetch("127.0.0.1", port, path)).status == status and response)
