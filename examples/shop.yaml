# One host with a weighted split, a header match, a rewrite, a mirror and a redirect.
#   holdfast dev examples/shop.yaml
#   holdfast explain http://shop.example:8080/api/v1/cart --from examples/shop.yaml
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata:
  name: holdfast
spec:
  controllerName: holdfast.dev/gateway-controller
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata:
  name: shop
spec:
  gatewayClassName: holdfast
  listeners:
    - {name: http, protocol: HTTP, port: 8080}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: storefront
spec:
  parentRefs:
    - name: shop
  hostnames: [shop.example, "*.shop.example"]
  rules:
    - backendRefs:
        - {name: storefront, port: 80, weight: 9}
        - {name: preview, port: 80, weight: 1}
    - matches:
        - headers:
            - {name: X-Preview, value: always}
      backendRefs:
        - {name: preview, port: 80}
    - matches:
        - path: {type: Exact, value: /basket}
      filters:
        - type: RequestRedirect
          requestRedirect:
            statusCode: 301
            path: {type: ReplaceFullPath, replaceFullPath: /cart}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: api
spec:
  parentRefs:
    - name: shop
  hostnames: [shop.example]
  rules:
    - matches:
        - path: {value: /api/v1}
      filters:
        - type: URLRewrite
          urlRewrite:
            path: {type: ReplacePrefixMatch, replacePrefixMatch: /}
        - type: RequestMirror
          requestMirror:
            percent: 5
            backendRef: {name: preview, port: 80}
      timeouts: {request: 10s}
      backendRefs:
        - {name: storefront, port: 80}
---
apiVersion: v1
kind: Service
metadata:
  name: storefront
spec:
  ports: [{name: http, port: 80}]
---
apiVersion: v1
kind: Service
metadata:
  name: preview
spec:
  ports: [{name: http, port: 80}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: storefront
  labels: {kubernetes.io/service-name: storefront, holdfast.dev/echo: "true"}
addressType: IPv4
ports: [{name: http, port: 18003}]
endpoints: [{addresses: [127.0.0.1]}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: preview
  labels: {kubernetes.io/service-name: preview, holdfast.dev/echo: "true"}
addressType: IPv4
ports: [{name: http, port: 18004}]
endpoints: [{addresses: [127.0.0.1]}]
