"""The Kubernetes fields that we read, as typed structs, and the store that holds them."""
