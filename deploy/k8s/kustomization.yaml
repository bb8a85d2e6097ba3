# The engine. docs/guides/kubernetes.md shows the overlay that names your image and apps, and the Secrets to make.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: agentengine
resources:
  - namespace.yaml
  - network.yaml
  - services.yaml
  - engine.yaml
configMapGenerator:
  # The name gets a hash of the contents, so a change restarts the engines, which read it as they start.
  - name: agentengine-apps
    files: [apps.yaml]
