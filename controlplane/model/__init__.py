"""What proxies should do and what status should say, frozen and neutral to the proxy."""
