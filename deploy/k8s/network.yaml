apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: default-deny
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agentengine
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: agentengine, app.kubernetes.io/component: engine}
  policyTypes: [Ingress, Egress]
  ingress:
    # Clients, from anywhere. Every call needs a token.
    - ports: [{port: 50051}, {port: 8000}]
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: agentengine}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [engine, runtime, toolpod]}
      ports: [{port: 50052}]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: agentengine, app.kubernetes.io/component: engine}
      ports: [{port: 50052}]
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: agentengine, app.kubernetes.io/component: runtime}
      ports: [{port: 50053}]
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: agentengine, app.kubernetes.io/component: toolpod}
      ports: [{port: 50054}]
---
# To narrow this to your cluster's DNS address, patch the second rule's `to`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agentengine-to-dns
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: agentengine, app.kubernetes.io/component: engine}
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
          podSelector:
            matchExpressions:
              - {key: k8s-app, operator: In, values: [kube-dns, node-local-dns]}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # A name server that runs on the node is no pod, so only its address can name it.
    - to:
        # EKS Auto Mode and GKE's cache answer at an address of the Service range, which each cluster chooses.
        - ipBlock: {cidr: 10.0.0.0/8}
        - ipBlock: {cidr: 100.64.0.0/10}
        - ipBlock: {cidr: 172.16.0.0/12}
        - ipBlock: {cidr: 192.168.0.0/16}
        # In GKE's default Service range, which is public.
        - ipBlock: {cidr: 34.118.224.10/32}
        # NodeLocal DNSCache's own address, and Cloud DNS for GKE.
        - ipBlock: {cidr: 169.254.20.10/32}
        - ipBlock: {cidr: 169.254.169.254/32}
        # The two addresses of LocalDNS on AKS.
        - ipBlock: {cidr: 169.254.10.10/31}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
# For a PostgreSQL elsewhere, patch this policy's `to`.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agentengine-to-store
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: agentengine, app.kubernetes.io/component: engine}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {agentengine/store: "true"}
      ports: [{port: 5432}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agentengine-store
spec:
  podSelector:
    matchLabels: {agentengine/store: "true"}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: agentengine, app.kubernetes.io/component: engine}
      ports: [{port: 5432}]
