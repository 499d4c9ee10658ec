# Ingresses as written for ingress-nginx: an app under a sub-path, and a path for the office only.
#   holdfast dev examples/ingress-nginx.yaml
#   holdfast explain http://wiki.example/docs/start --from examples/ingress-nginx.yaml
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: holdfast
spec:
  controller: holdfast.dev/ingress-controller
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: docs
  annotations:
    nginx.ingress.kubernetes.io/rewrite-target: /$2
spec:
  ingressClassName: holdfast
  rules:
    - host: wiki.example
      http:
        paths:
          - path: /docs(/|$)(.*)
            pathType: ImplementationSpecific
            backend:
              service: {name: wiki, port: {number: 80}}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: office
  annotations:
    nginx.ingress.kubernetes.io/allowlist-source-range: 127.0.0.0/8,10.0.0.0/8
spec:
  ingressClassName: holdfast
  rules:
    - host: office.example
      http:
        paths:
          - path: /admin
            pathType: Prefix
            backend:
              service: {name: wiki, port: {name: http}}
---
apiVersion: v1
kind: Service
metadata:
  name: wiki
spec:
  ports: [{name: http, port: 80}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: wiki
  labels: {kubernetes.io/service-name: wiki, holdfast.dev/echo: "true"}
addressType: IPv4
ports: [{name: http, port: 18005}]
endpoints: [{addresses: [127.0.0.1]}]
