"""Metrics of the election and the status writer."""

from prometheus_client import Counter, Gauge

LEADER = Gauge("holdfast_leader", "1 while this replica may write status")
TERMS = Counter("holdfast_leader_terms_total", "Times that this replica started leading")
WRITES = Counter("holdfast_status_writes_total", "Status writes attempted")
WRITE_FAILURES = Counter("holdfast_status_write_failures_total", "Status writes that failed, conflicts aside")
PENDING = Gauge("holdfast_status_pending", "Objects whose status the leader has yet to check or write")
EVENTS = Counter("holdfast_events_total", "Events created on Ingresses")
