# A fleet of two gateways. docs/containers.md has the steps, and says what is tested.
apiVersion: v1
kind: ConfigMap
metadata:
  name: keyweir
data:
  # A change to this file or to the Secret is applied without a restart.
  keyweir.toml: |
    [server]
    listen = "0.0.0.0:8787"
    admin_listen = "0.0.0.0:8788"
    admin_token = "file:/run/secrets/keyweir/admin-token"
    data_dir = "/var/lib/keyweir/data"
    # Bodies in memory, well within the pod's limit.
    max_buffered = "512MiB"
    max_queue_bytes = "256MiB"

    # Together, less than terminationGracePeriodSeconds.
    [timeouts]
    drain_delay = "15s"
    drain = "10m"

    [fleet]
    redis_url = "env:VALKEY_URL"

    [providers.anthropic]
    keys = ["file:/run/secrets/keyweir/anthropic"]

    [clients.default]
    key = "file:/run/secrets/keyweir/client"
---
# Each gateway keeps its own ledger, so each has its own volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keyweir
spec:
  serviceName: keyweir-pods
  replicas: 2
  minReadySeconds: 10
  selector:
    matchLabels: { app.kubernetes.io/name: keyweir }
  template:
    metadata:
      labels: { app.kubernetes.io/name: keyweir }
    spec:
      terminationGracePeriodSeconds: 645
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        # Otherwise each start would open the data folder's private files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: keyweir }
      containers:
        - name: keyweir
          image: keyweir
          command: [keyweir, serve]
          # Here `kubectl exec keyweir-0 -- keyweir status` finds the config too.
          workingDir: /etc/keyweir
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: { name: keyweir, key: valkey-password }
            - name: VALKEY_URL
              value: redis://keyweir:$(VALKEY_PASSWORD)@keyweir-valkey:6379
          ports:
            - { name: http, containerPort: 8787 }
            - { name: admin, containerPort: 8788 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 3
            failureThreshold: 2
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: { cpu: 250m, memory: 256Mi }
            # keyweir starts a thread for each whole CPU of the limit.
            limits: { cpu: "2", memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          # Whole folders: a file that is mounted with subPath never changes.
          volumeMounts:
            - { name: config, mountPath: /etc/keyweir, readOnly: true }
            - { name: secrets, mountPath: /run/secrets/keyweir, readOnly: true }
            - { name: data, mountPath: /var/lib/keyweir }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: keyweir }
        - name: secrets
          secret: { secretName: keyweir }
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 5Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: keyweir
spec:
  selector: { app.kubernetes.io/name: keyweir }
  ports:
    - { name: http, port: 8787, targetPort: http }
---
# Metrics and the dashboard are each gateway's own, so they are reached by pod.
apiVersion: v1
kind: Service
metadata:
  name: keyweir-pods
spec:
  clusterIP: None
  selector: { app.kubernetes.io/name: keyweir }
  ports:
    - { name: admin, port: 8788, targetPort: admin }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: keyweir
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: keyweir }
