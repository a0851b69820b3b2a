# First push the image that deploy/Containerfile makes, name it below, and make the keys:
#   kubectl create secret generic purifyd-keys --from-file=keys
apiVersion: v1
kind: ConfigMap
metadata:
  name: purifyd
data:
  purifyd.conf: |
    [server]
    listen = 0.0.0.0:8080
    api_keys = /run/secrets/purifyd/keys
    log_format = json
    # Longer than a pod takes to leave the Service.
    stop_delay = 10
    # These keep it within the pod's memory limit.
    max_body_mb = 16
    max_buffered_mb = 128
    max_decoding_megapixels = 70

    [model cifar10]
    classifier = shipped:cifar10/classifier
    defense = pr
    codebooks = shipped:cifar10/image.codebook.safetensors, shipped:cifar10/stem.codebook.safetensors
    guided = shipped:cifar10/guided.pixelcnn.safetensors
    calibration = shipped:cifar10/clean.calibration.safetensors
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: purifyd
spec:
  selector:
    matchLabels: {app: purifyd}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: purifyd}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: purifyd}
      containers:
        - name: purifyd
          image: purifyd:0.5.0
          command: [purifyd, --config, /etc/purifyd/purifyd.conf]
          ports:
            - {name: http, containerPort: 8080}
          # The worker count follows the CPU limit.
          resources:
            requests: {cpu: "2", memory: 1536Mi}
            limits: {cpu: "2", memory: 1536Mi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/purifyd}
            - {name: keys, mountPath: /run/secrets/purifyd}
      volumes:
        - name: config
          configMap: {name: purifyd}
        - name: keys
          secret: {secretName: purifyd-keys}
---
apiVersion: v1
kind: Service
metadata:
  name: purifyd
spec:
  selector: {app: purifyd}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: purifyd
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: purifyd}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: purifyd
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: purifyd}
