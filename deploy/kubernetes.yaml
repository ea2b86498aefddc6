# Two shards, with two replicas each. Set the image, the brokers and the scale in both, then:
#   kubectl create secret generic toprecs --from-literal=token=...
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: toprecs-shard-0
spec:
  serviceName: toprecs-instances
  replicas: 2
  podManagementPolicy: Parallel # Each replica follows the shard's partitions on its own.
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: toprecs
      app.kubernetes.io/component: shard-0
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # Their TOPRECS_* variables would look like settings.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: toprecs
          image: registry.example.com/toprecs:0.2.0
          env:
            - { name: TOPRECS_KAFKA_SERVERS, value: "kafka:9092" }
            - { name: TOPRECS_SHARDS, value: "2" }
            - { name: TOPRECS_SHARD, value: "0" }
            - { name: TOPRECS_SCALE, value: "0,5" }
            - { name: TOPRECS_MEMORY, value: 2GB }
            - name: TOPRECS_TOKEN
              valueFrom:
                secretKeyRef: { name: toprecs, key: token }
          ports:
            - { name: http, containerPort: 8000 }
          # The port opens once the store is read back into memory: allow that half an hour.
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe: # Unlike /ready, it passes in an outage of Kafka, so reads go on.
            httpGet: { path: /readable, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: # Keep answering until the Service has stopped sending requests here.
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
# The same but for its number.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: toprecs-shard-1
spec:
  serviceName: toprecs-instances
  replicas: 2
  podManagementPolicy: Parallel # Each replica follows the shard's partitions on its own.
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: toprecs
      app.kubernetes.io/component: shard-1
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # Their TOPRECS_* variables would look like settings.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: *labels
      containers:
        - name: toprecs
          image: registry.example.com/toprecs:0.2.0
          env:
            - { name: TOPRECS_KAFKA_SERVERS, value: "kafka:9092" }
            - { name: TOPRECS_SHARDS, value: "2" }
            - { name: TOPRECS_SHARD, value: "1" }
            - { name: TOPRECS_SCALE, value: "0,5" }
            - { name: TOPRECS_MEMORY, value: 2GB }
            - name: TOPRECS_TOKEN
              valueFrom:
                secretKeyRef: { name: toprecs, key: token }
          ports:
            - { name: http, containerPort: 8000 }
          # The port opens once the store is read back into memory: allow that half an hour.
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe: # Unlike /ready, it passes in an outage of Kafka, so reads go on.
            httpGet: { path: /readable, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: # Keep answering until the Service has stopped sending requests here.
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: "1", memory: 4Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
# For clients: only the instances that are ready.
apiVersion: v1
kind: Service
metadata:
  name: toprecs
spec:
  selector:
    app.kubernetes.io/name: toprecs
  ports:
    - { name: http, port: 80, targetPort: http }
---
# For Prometheus and dashboards: every instance, by name.
apiVersion: v1
kind: Service
metadata:
  name: toprecs-instances
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: toprecs
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: toprecs
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: toprecs
