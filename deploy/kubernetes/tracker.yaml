apiVersion: v1
kind: Service
metadata:
  name: eventcloud-tracker
spec:
  selector: {app: eventcloud-tracker}
  ports:
    - {name: tracker, port: 7600}
---
# One is enough: it stores nothing, and a running cloud does without it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: eventcloud-tracker
spec:
  replicas: 1
  selector:
    matchLabels: {app: eventcloud-tracker}
  template:
    metadata:
      labels: {app: eventcloud-tracker}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tracker
          image: eventcloud
          command: [eventcloud, tracker, "--listen=0.0.0.0:7600", --keys=/keys, --log-format=json]
          ports:
            - {name: tracker, containerPort: 7600}
          readinessProbe:
            tcpSocket: {port: tracker}
            periodSeconds: 2
          livenessProbe:
            tcpSocket: {port: tracker}
            initialDelaySeconds: 20
          resources:
            requests: {cpu: 20m, memory: 96Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: keys
          secret: {secretName: eventcloud-keys, defaultMode: 0440}
