# Puts messages, arguments, results and user ids in the spans of every app, after redaction.
# Use it with the collector component. The engine decides for all services, so apps need no change.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: agentengine}
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: agentengine
      spec:
        template:
          spec:
            containers:
              - name: engine
                env:
                  - {name: OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT, value: "true"}
