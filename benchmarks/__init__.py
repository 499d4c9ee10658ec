"""Measurements on real etcd, kube-apiserver and Envoy. See docs/performance.md."""
