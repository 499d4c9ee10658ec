"""A Kubernetes node without containers: scheduler, kubelet, kube-proxy and load balancer in one."""
