apiVersion: v1
kind: Service
metadata:
  name: eventcloud-gateway
spec:
  selector: {app: eventcloud-gateway}
  ports:
    - {name: https, port: 7680}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: eventcloud-gateway
spec:
  replicas: 2
  selector:
    matchLabels: {app: eventcloud-gateway}
  template:
    metadata:
      labels: {app: eventcloud-gateway}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: eventcloud
          command:
            - eventcloud
            - gateway
            - --listen=0.0.0.0:7680
            - --cloud=eventcloud-tracker:7600
            - --keys=/keys
            - --log-format=json
          ports:
            - {name: https, containerPort: 7680}
          # 503 while this gateway cannot reach a majority of every zone.
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          # Not /healthz: restarting a gateway does not bring the cloud back.
          livenessProbe:
            tcpSocket: {port: https}
            initialDelaySeconds: 20
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: keys
          secret: {secretName: eventcloud-keys, defaultMode: 0440}
        - {name: scratch, emptyDir: {}}
