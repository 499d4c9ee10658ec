"""The part of CEL that the packaged schemas' rules use, compiled to Python.

A general interpreter would take milliseconds per route. Only the packaged rules are ever compiled: nothing
from a manifest is. Unlike CEL, a missing field reads as None, whose size is 0.
"""

import ast
import functools
import ipaddress
import re
from collections.abc import Callable
from typing import Any

import re2

_TOKEN = re.compile(
    r"""\s*(r?"{3}.*?"{3}|r?"(?:\\.|[^"\\])*"|r?'(?:\\.|[^'\\])*'|\w+|&&|\|\||[=!<>]=|\S)""", re.DOTALL
)
_OPERATORS_LOOSEST_FIRST = (
    {"||": "or"},
    {"&&": "and"},
    {operator: operator for operator in ("==", "!=", "<", "<=", ">", ">=", "in")},
    {"+": "+", "-": "-"},
    {"*": "*"},
)
_MACROS = {
    "all": "all({2} for {1} in {0})",
    "exists": "any({2} for {1} in {0})",
    "exists_one": "(sum(1 for {1} in {0} if {2}) == 1)",
    "filter": "[{1} for {1} in {0} if {2}]",
    "map": "[{2} for {1} in {0}]",
}
# A method's receiver is its first argument.
_CALLS = {
    "has": "({0} is not None)",
    "size": "len({0} or ())",
    "contains": "({1} in {0})",
    "startsWith": "{0}.startswith({1})",
    "endsWith": "{0}.endswith({1})",
    "substring": "{0}[{1}:]",
    "split": "{0}.split({1})",
    "matches": "matches({0}, {1})",
    "duration": "seconds({0})",
    "isIP": "is_ip({0})",
}
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}


@functools.cache
def compile_rule(rule: str) -> Callable[[Any], object]:
    """Raises ValueError for CEL beyond our part of it."""
    names = {"matches": matches, "seconds": _seconds, "is_ip": is_ip}
    compiled: Callable[[Any], object] = eval(f"lambda v_self: {_Translation(rule).whole()}", names)
    return compiled


def matches(text: str, pattern: str) -> bool:
    return _matches_short(text, pattern) if len(text) < 100 else _search(text, pattern)


def is_ip(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return "%" not in text


def _search(text: str, pattern: str) -> bool:
    return _compiled_pattern(pattern).search(text.encode()) is not None


# Most values (groups, kinds, namespaces) repeat from object to object.
_matches_short = functools.lru_cache(maxsize=1024)(_search)


@functools.cache
def _compiled_pattern(pattern: str) -> Any:
    options = re2.Options()
    options.never_capture = True
    return re2.compile(pattern.encode(), options)


def _seconds(duration: str) -> float:
    return sum(int(count) * _SECONDS[unit] for count, unit in re.findall(r"(\d+)(ms|h|m|s)", duration))


class _Translation:
    def __init__(self, rule: str) -> None:
        self._rule = rule
        self._tokens = ["", *reversed(_TOKEN.findall(rule))]

    def whole(self) -> str:
        python = self._conditional()
        self._expect("")
        return python

    def _conditional(self) -> str:
        condition = self._binary(0)
        if not self._skip("?"):
            return condition
        if_true = self._conditional()
        self._expect(":")
        return f"({if_true} if {condition} else {self._conditional()})"

    def _binary(self, level: int) -> str:
        if level == len(_OPERATORS_LOOSEST_FIRST):
            return f"(not {self._binary(level)})" if self._skip("!") else self._member()
        operators = _OPERATORS_LOOSEST_FIRST[level]
        python = self._binary(level + 1)
        while self._tokens[-1] in operators:
            python = f"({python} {operators[self._tokens.pop()]} {self._binary(level + 1)})"
        return python

    def _member(self) -> str:
        python = self._primary()
        while True:
            if self._skip("["):
                python += f"[{self._arguments(']')[0]}]"
            elif not self._skip("."):
                return python
            elif self._tokens[-2] == "(":
                python = self._call(self._tokens.pop(), [python])
            else:
                # Kubernetes writes a field whose name CEL reserves as __name__.
                python += f".get({self._tokens.pop().strip('_')!r})"

    def _primary(self) -> str:
        token = self._tokens.pop()
        if token == "(":
            return self._arguments(")")[0]
        if token == "[":
            return f"[{', '.join(self._arguments(']'))}]"
        if token in ("true", "false"):
            return token.title()
        if token.isdigit() or token.endswith(("'", '"')):
            return repr(ast.literal_eval(token))
        if not token.isidentifier():
            raise self._unsupported(token)
        return self._call(token, []) if self._tokens[-1] == "(" else f"v_{token}"

    def _call(self, name: str, receiver: list[str]) -> str:
        self._expect("(")
        arguments = receiver + self._arguments(")")
        template = _MACROS.get(name) or _CALLS.get(name)
        if template is None or f"{{{len(arguments) - 1}}}" not in template:
            raise self._unsupported(name)
        return template.format(*arguments)

    def _arguments(self, closing: str) -> list[str]:
        arguments = []
        while not self._skip(closing):
            arguments.append(self._conditional())
            self._skip(",")
        return arguments

    def _skip(self, token: str) -> bool:
        if self._tokens[-1] != token:
            return False
        self._tokens.pop()
        return True

    def _expect(self, token: str) -> None:
        if not self._skip(token):
            raise self._unsupported(self._tokens[-1])

    def _unsupported(self, token: str) -> ValueError:
        return ValueError(f"unsupported CEL at {token!r} in: {self._rule}")
