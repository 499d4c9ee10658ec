"""The metrics of the ADS server and the checkpoint."""

from prometheus_client import Counter, Gauge, Histogram

UNKNOWN = "unknown"
"""The label for every fleet that does not exist, so that clients cannot make up series."""

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)

CONNECTED = Gauge("holdfast_proxies_connected", "Proxies connected to this replica.", ["fleet"])
IN_SYNC = Gauge("holdfast_proxies_in_sync", "Proxies that have accepted all of the snapshot.", ["fleet"])
HELD = Gauge("holdfast_proxies_held", "Proxies left as they are until this replica is current.", ["fleet"])
REJECTED = Gauge("holdfast_xds_rejected", "Resources whose newest version a proxy rejects.", ["fleet"])
NACKS = Counter("holdfast_xds_nacks_total", "Responses that a proxy rejected.", ["fleet", "type"])
HANDOVERS = Counter(
    "holdfast_xds_handovers_total", "Connections closed so that a proxy tries another replica."
)
REFUSED_STREAMS = Counter("holdfast_xds_refused_streams_total", "Streams that were not served.", ["reason"])
PROPAGATION = Histogram(
    "holdfast_propagation_seconds", "Time from a source event to a proxy's acknowledgement.", buckets=_BUCKETS
)
CLUSTER_WAIT = Histogram(
    "holdfast_xds_cluster_wait_seconds", "Time that routes waited for their new clusters.", buckets=_BUCKETS
)
CHECKPOINT_AGE = Gauge(
    "holdfast_checkpoint_age_seconds", "Time since the checkpoint was written; NaN if none."
)
CHECKPOINT_LAG = Gauge("holdfast_checkpoint_lag_seconds", "Age of the oldest change that is not yet saved.")
CHECKPOINT_FAILURES = Counter(
    "holdfast_checkpoint_failures_total", "Checkpoints that could not be saved or used."
)
