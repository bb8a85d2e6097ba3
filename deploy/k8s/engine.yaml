apiVersion: v1
kind: ServiceAccount
metadata:
  name: agentengine
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agentengine
  labels:
    app.kubernetes.io/part-of: agentengine
    app.kubernetes.io/component: engine
spec:
  # Runtimes and tool pods must have found a new engine in DNS before an old one goes.
  minReadySeconds: 60
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 50%}
  selector:
    matchLabels:
      app.kubernetes.io/part-of: agentengine
      app.kubernetes.io/component: engine
  template:
    metadata:
      labels:
        app.kubernetes.io/part-of: agentengine
        app.kubernetes.io/component: engine
    spec:
      serviceAccountName: agentengine
      automountServiceAccountToken: false
      # The links of a Service named agentengine are AGENTENGINE_* variables, which are read as flags.
      enableServiceLinks: false
      # As process 1, the engine would miss a SIGTERM that came while it was starting.
      shareProcessNamespace: true
      # preStop, --drain-seconds, and 10 s to exit.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/part-of: agentengine
              app.kubernetes.io/component: engine
      containers:
        - name: engine
          # No registry has this name, so a cluster cannot pull a stranger's image. Your overlay replaces it.
          image: registry.invalid/agentengine
          command: [agentengine, engine]
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: internal, containerPort: 50052}
            - {name: http, containerPort: 8000}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: AGENTENGINE_ADVERTISE, value: "$(POD_IP):50052"}
            - {name: AGENTENGINE_LISTEN, value: "0.0.0.0:50051"}
            - {name: AGENTENGINE_INTERNAL_LISTEN, value: "0.0.0.0:50052"}
            - {name: AGENTENGINE_HTTP_LISTEN, value: "0.0.0.0:8000"}
            - {name: AGENTENGINE_CONFIG, value: /etc/agentengine/apps/apps.yaml}
            - {name: AGENTENGINE_TOKENS, value: /etc/agentengine/tokens/tokens.yaml}
            - {name: AGENTENGINE_LOG_FORMAT, value: json}
            - name: AGENTENGINE_STORE
              valueFrom:
                secretKeyRef: {name: agentengine-store, key: url}
            - name: AGENTENGINE_SERVICE_KEY
              valueFrom:
                secretKeyRef: {name: agentengine-service-key, key: key}
            # The Secret has this one only while the key is being changed.
            - name: AGENTENGINE_SECOND_SERVICE_KEY
              valueFrom:
                secretKeyRef: {name: agentengine-service-key, key: second-key, optional: true}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          readinessProbe:
            # On a full disk the engines stay in the Service, so that deletes can reach them.
            httpGet: {path: "/readyz?exclude=disk", port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Goes on taking requests until the nodes and load balancers have dropped its address.
            preStop:
              sleep: {seconds: 10}
          resources:
            # The memory holds 1,000 streams. The autoscaler's 80% of the CPU is reached before that many.
            requests: {cpu: 300m, memory: 512Mi}
            # Its peak is up to ten times --max-held-bytes.
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: apps, mountPath: /etc/agentengine/apps, readOnly: true}
            - {name: tokens, mountPath: /etc/agentengine/tokens, readOnly: true}
            - {name: store, mountPath: /etc/agentengine/store, readOnly: true}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: apps
          configMap: {name: agentengine-apps}
        - name: tokens
          secret: {secretName: agentengine-tokens}
        # For the files that the store's URL names, such as its sslrootcert.
        - name: store
          secret: {secretName: agentengine-store}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: agentengine
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: agentengine}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 80}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: agentengine
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/part-of: agentengine
      app.kubernetes.io/component: engine
