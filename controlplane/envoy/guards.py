"""Guards as HTTP filters, each configured for one route."""

import functools
from collections.abc import Iterable, Mapping
from importlib.resources import files

from envoy_data_plane.envoy.config.common.mutation_rules import v3 as mutation_rules
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.config.rbac import v3 as rbac
from envoy_data_plane.envoy.extensions.filters.http.basic_auth import v3 as basic_auth
from envoy_data_plane.envoy.extensions.filters.http.header_mutation import v3 as header_mutation
from envoy_data_plane.envoy.extensions.filters.http.lua import v3 as lua
from envoy_data_plane.envoy.extensions.filters.http.rbac import v3 as rbac_filter
from envoy_data_plane.envoy.extensions.matching.common_inputs.ssl import v3 as ssl_inputs
from envoy_data_plane.envoy.extensions.rbac.principals.mtls_authenticated import v3 as mtls
from envoy_data_plane.google import protobuf
from envoy_data_plane.xds.core import v3 as xds_core
from envoy_data_plane.xds.type.matcher import v3 as xds_matcher

from controlplane.envoy.common import as_format_string, cidr_range, extension
from controlplane.envoy.encoding import embed, encode, pack
from controlplane.model import guards
from controlplane.model.templates import Template

# Fields of the Lua filter that envoy_data_plane does not have yet.
_LUA_FILTER_CONTEXT, _LUA_SHARED_VM_ID = 6, 9

_Data = str | bool | list["_Data"] | Mapping[str, "_Data"]


@functools.lru_cache(maxsize=256)
def guard_filters(guard: guards.Guard) -> list[core.TypedExtensionConfig]:
    """A route's filters need names of their own: of two with one name, only the last would run."""
    match guard:
        case guards.SourceRanges():
            return [extension("source_ranges", _admitting(_in_ranges(guard)))]
        case guards.ClientSubject():
            verified = mtls.Config(any_validated_client_certificate=True)
            filters = [
                extension("client_verified", _admitting(rbac.Principal(custom=extension("mtls", verified))))
            ]
            if guard.pattern:
                filters.append(
                    extension("client_subject", rbac_filter.Rbac(matcher=_subject_matcher(guard.pattern)))
                )
            return filters
        case guards.BasicAuth():
            check = basic_auth.BasicAuth(users=core.DataSource(inline_bytes=guard.users))
            return [extension("realm", _realm(guard.realm)), extension("basic_auth", check)]
        case guards.ExternalAuth():
            return [_external_auth(guard)]


def _realm(realm: str) -> header_mutation.HeaderMutation:
    """Envoy's filter names the URL as the realm, and has no setting for it."""
    quoted = realm.replace("\\", "\\\\").replace('"', '\\"')
    challenge = core.HeaderValueOption(
        header=core.HeaderValue(key="www-authenticate", value=as_format_string(f'Basic realm="{quoted}"')),
        append_action=core.HeaderValueOptionHeaderAppendAction.OVERWRITE_IF_EXISTS,
    )
    edits = [mutation_rules.HeaderMutation(append=challenge)]
    return header_mutation.HeaderMutation(mutations=header_mutation.Mutations(response_mutations=edits))


def _admitting(client: rbac.Principal) -> rbac_filter.Rbac:
    policy = rbac.Policy(permissions=[rbac.Permission(any=True)], principals=[client])
    return rbac_filter.Rbac(rules=rbac.Rbac(policies={"allowed": policy}))


def _in_ranges(guard: guards.SourceRanges) -> rbac.Principal:
    conditions = [_from_any(guard.allow) if guard.allow else rbac.Principal(any=True)]
    if guard.deny:
        conditions.append(rbac.Principal(not_id=_from_any(guard.deny)))
    return rbac.Principal(and_ids=rbac.PrincipalSet(ids=conditions))


def _from_any(ranges: Iterable[str]) -> rbac.Principal:
    members = [rbac.Principal(remote_ip=cidr_range(each)) for each in ranges]
    return rbac.Principal(or_ids=rbac.PrincipalSet(ids=members))


def _subject_matcher(pattern: str) -> xds_matcher.Matcher:
    """RBAC denies a request that its matcher gives no action."""
    regex = xds_matcher.RegexMatcher(google_re2=xds_matcher.RegexMatcherGoogleRe2(), regex=pattern)
    predicate = xds_matcher.MatcherMatcherListPredicateSinglePredicate(
        input=xds_core.TypedExtensionConfig(name="subject", typed_config=pack(ssl_inputs.SubjectInput())),
        value_match=xds_matcher.StringMatcher(safe_regex=regex),
    )
    allow = xds_core.TypedExtensionConfig(name="allow", typed_config=pack(rbac.Action(name="allow")))
    rule = xds_matcher.MatcherMatcherListFieldMatcher(
        predicate=xds_matcher.MatcherMatcherListPredicate(single_predicate=predicate),
        on_match=xds_matcher.MatcherOnMatch(action=allow),
    )
    return xds_matcher.Matcher(matcher_list=xds_matcher.MatcherMatcherList(matchers=[rule]))


def _external_auth(guard: guards.ExternalAuth) -> core.TypedExtensionConfig:
    """Envoy's ext_authz takes only 200 for yes, keeps the method and Host, and cannot turn 401 into 302."""
    settings: dict[str, _Data] = {
        "backend": guard.backend,
        "method": guard.method,
        "host": _parts(guard.host),
        "path": _parts(guard.path),
        "headers": {name: _parts(value) for name, value in guard.headers},
        "copied": list(guard.copied_headers),
        "always_set_cookie": guard.always_set_cookie,
    }
    if guard.sign_in:
        settings["sign_in"] = _parts(guard.sign_in)
    script = _script()
    config = script.value + embed(_LUA_FILTER_CONTEXT, encode(_struct({"settings": settings})))
    return core.TypedExtensionConfig(
        name="external_auth", typed_config=protobuf.Any(type_url=script.type_url, value=config)
    )


@functools.cache
def _script() -> protobuf.Any:
    lines = files(__package__).joinpath("external_auth.lua").read_text(encoding="utf-8").splitlines()
    # Every guarded route carries a copy.
    code = "\n".join(line.strip() for line in lines if not line.startswith("--"))
    packed = pack(lua.Lua(default_source_code=core.DataSource(inline_string=code), clear_route_cache=False))
    # Without a shared id, each route would start an interpreter on every worker thread.
    packed.value += embed(_LUA_SHARED_VM_ID, b"holdfast.external_auth")
    return packed


def _parts(template: Template) -> list[_Data]:
    return [f"={part}" if isinstance(part, str) else part.value for part in template]


def _struct(fields: Mapping[str, _Data]) -> protobuf.Struct:
    return protobuf.Struct(fields={name: _value(each) for name, each in fields.items()})


def _value(data: _Data) -> protobuf.Value:
    if isinstance(data, str):
        return protobuf.Value(string_value=data)
    if isinstance(data, bool):
        return protobuf.Value(bool_value=data)
    if isinstance(data, list):
        return protobuf.Value(list_value=protobuf.ListValue(values=[_value(each) for each in data]))
    return protobuf.Value(struct_value=_struct(data))
