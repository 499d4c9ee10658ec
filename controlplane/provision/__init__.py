"""A Deployment, a Service and an identity for each fleet."""
