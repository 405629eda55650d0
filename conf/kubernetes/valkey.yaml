# Where the gateways share their limits. It has no volume: after a restart they put the limits back,
# but stored conversations are lost.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: keyweir-valkey
spec:
  replicas: 1
  # Two at once would split the fleet.
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: keyweir-valkey }
  template:
    metadata:
      labels: { app.kubernetes.io/name: keyweir-valkey }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: valkey
          image: valkey/valkey:8
          # The config comes on standard input, which keeps the password out of the process list.
          command:
            - sh
            - -c
            - |
              exec valkey-server - <<END
              save ""
              maxmemory 192mb
              user default off
              user keyweir on >$VALKEY_PASSWORD ~keyweir:* &keyweir:* +select +subscribe +publish +script|load +evalsha +time +info +get +set +exists +@sortedset
              END
          env:
            - name: VALKEY_PASSWORD
              valueFrom:
                secretKeyRef: { name: keyweir, key: valkey-password }
          ports:
            - { name: valkey, containerPort: 6379 }
          readinessProbe:
            tcpSocket: { port: valkey }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
---
apiVersion: v1
kind: Service
metadata:
  name: keyweir-valkey
spec:
  selector: { app.kubernetes.io/name: keyweir-valkey }
  ports:
    - { name: valkey, port: 6379, targetPort: valkey }
---
# Whoever can write to Valkey can add a gateway key.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: keyweir-valkey
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: keyweir-valkey }
  ingress:
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: keyweir }
      ports:
        - port: valkey
