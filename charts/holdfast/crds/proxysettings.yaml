apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: proxysettings.holdfast.dev
spec:
  group: holdfast.dev
  scope: Namespaced
  names: {kind: ProxySettings, listKind: ProxySettingsList, plural: proxysettings, singular: proxysettings}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            Settings for the proxies of a GatewayClass, Gateway or IngressClass that names this object in its
            parameters. Errors show in the status of the GatewayClass or Gateway.
          properties:
            spec:
              type: object
              properties:
                replicas:
                  description: Unset starts two and then leaves the count alone. So does an autoscaler.
                  type: integer
                  minimum: 0
                  maximum: 1000
                workerThreads:
                  description: Envoy's worker threads. Unset lets Envoy choose from the CPUs that it has.
                  type: integer
                  minimum: 1
                  maximum: 256
                image:
                  description: An image with `envoy` on its PATH.
                  type: string
                  pattern: ^\S+$
                imagePullSecrets:
                  description: Secrets in the proxies' namespace.
                  type: array
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                resources:
                  description: Envoy sheds load as it nears the memory limit.
                  type: object
                  properties:
                    requests: &amounts
                      type: object
                      properties:
                        cpu: &quantity
                          x-kubernetes-int-or-string: true
                          anyOf: [{type: integer}, {type: string}]
                          pattern: ^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTP]i|[mkMGTP])?$
                        memory: *quantity
                    limits: *amounts
                placement:
                  description: These fields mean what they do in a Pod.
                  type: object
                  properties:
                    nodeSelector:
                      type: object
                      additionalProperties: {type: string}
                    tolerations:
                      type: array
                      items: &podField {type: object, x-kubernetes-preserve-unknown-fields: true}
                    affinity: *podField
                    topologySpreadConstraints: {type: array, items: *podField}
                    priorityClassName: {type: string}
                service:
                  description: These fields mean what they do in a Service.
                  type: object
                  properties:
                    type: {type: string, enum: [LoadBalancer, NodePort, ClusterIP]}
                    externalTrafficPolicy: {type: string, enum: [Local, Cluster]}
                    loadBalancerClass: {type: string}
                    loadBalancerSourceRanges: {type: array, items: {type: string}}
                    ipFamilyPolicy: {type: string, enum: [SingleStack, PreferDualStack, RequireDualStack]}
                clientAddress:
                  type: object
                  properties:
                    proxyProtocol:
                      description: Require a PROXY protocol header on every TCP connection.
                      type: boolean
                    trustedProxies:
                      description: Addresses or CIDRs whose X-Forwarded-For is believed.
                      type: array
                      maxItems: 1000
                      items: {type: string}
                timeouts:
                  description: 0s turns a timeout off.
                  type: object
                  properties:
                    requestHeaders: &duration
                      type: string
                      pattern: ^([0-9]{1,5}(h|m|s|ms)){1,4}$
                    streamIdle: *duration
                    connectionIdle: *duration
                accessLog:
                  type: object
                  properties:
                    enabled:
                      description: Write a line of JSON to standard output for each request.
                      type: boolean
                drain:
                  description: >-
                    A terminating proxy serves as before for `delay`, then waits up to `timeout` for its
                    connections to end.
                  type: object
                  properties:
                    delay: *duration
                    timeout: *duration
                routeTables:
                  description: Whether a port's hosts are split over several route tables, which Envoy updates faster.
                  type: string
                  enum: [Auto, Single, Split]
                gatewaysMaySet:
                  description: In a GatewayClass's settings, what its Gateways' own settings may choose freely.
                  type: array
                  items: {type: string, enum: [image, placement, service]}
