# What `holdfast dev` serves when it is given no path.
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
  name: web
spec:
  gatewayClassName: holdfast
  listeners:
    - name: http
      protocol: HTTP
      port: 8080
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: hello
spec:
  parentRefs:
    - name: web
  rules:
    - matches:
        - path: {type: PathPrefix, value: /hello}
      filters:
        - type: RequestHeaderModifier
          requestHeaderModifier:
            set:
              - {name: X-Greeting, value: Hello from Holdfast}
      backendRefs:
        - name: echo
          port: 80
    - matches:
        - path: {type: Exact, value: /}
      filters:
        - type: RequestRedirect
          requestRedirect:
            path: {type: ReplaceFullPath, replaceFullPath: /hello}
---
apiVersion: v1
kind: Service
metadata:
  name: echo
spec:
  ports:
    - name: http
      port: 80
---
# A cluster makes these from Pods. On disk, one tells a Service where its backend listens.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: echo
  labels:
    kubernetes.io/service-name: echo
    # Asks `holdfast dev` for its built-in backend here. Remove it to use a server of your own.
    holdfast.dev/echo: "true"
addressType: IPv4
ports:
  - name: http
    port: 18002
endpoints:
  - addresses: [127.0.0.1]
