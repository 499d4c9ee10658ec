"""JSON access logs on the proxy's standard output."""

from envoy_data_plane.envoy.config.accesslog import v3 as accesslog
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.extensions.access_loggers.stream import v3 as stream
from envoy_data_plane.google.protobuf import Struct, Value

from controlplane.envoy.encoding import pack

_CONNECTION_FIELDS = {
    "time": "%START_TIME%",
    "client": "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%",
    "port": "%DOWNSTREAM_LOCAL_PORT%",
    "server_name": "%REQUESTED_SERVER_NAME%",
    "backend": "%UPSTREAM_CLUSTER_RAW%",
    "endpoint": "%UPSTREAM_HOST%",
    "bytes_received": "%BYTES_RECEIVED%",
    "bytes_sent": "%BYTES_SENT%",
    "duration_ms": "%DURATION%",
    "flags": "%RESPONSE_FLAGS%",
}

_REQUEST_FIELDS = {
    **_CONNECTION_FIELDS,
    "method": "%REQ(:METHOD)%",
    "host": "%REQ(:AUTHORITY)%",
    # Without the query, which often carries tokens.
    "path": "%PATH(NQ:ORIG_OR_PATH)%",
    "protocol": "%PROTOCOL%",
    "status": "%RESPONSE_CODE%",
    "details": "%RESPONSE_CODE_DETAILS%",
    "route": "%ROUTE_NAME%",
    "request_id": "%REQ(X-REQUEST-ID)%",
    "user_agent": "%REQ(USER-AGENT)%",
}


def request_log() -> accesslog.AccessLog:
    return _json_log(_REQUEST_FIELDS)


def connection_log() -> accesslog.AccessLog:
    return _json_log(_CONNECTION_FIELDS)


def _json_log(fields: dict[str, str]) -> accesslog.AccessLog:
    layout = Struct(fields={name: Value(string_value=command) for name, command in fields.items()})
    log = stream.StdoutAccessLog(log_format=core.SubstitutionFormatString(json_format=layout))
    return accesslog.AccessLog(name="envoy.access_loggers.stdout", typed_config=pack(log))
