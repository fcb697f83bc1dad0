apiVersion: v1
kind: Service
metadata:
  name: eventcloud-peer
spec:
  clusterIP: None
  publishNotReadyAddresses: true # a peer must be reachable in order to join
  selector: {app: eventcloud-peer}
  ports:
    - {name: peer, port: 7601}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: eventcloud-peer
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: eventcloud-peer}
---
# It has no `replicas`: it starts at one and grows itself to --min-peers, and applying this file
# again never deletes a pod that has not left.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: eventcloud-peer
spec:
  serviceName: eventcloud-peer
  podManagementPolicy: Parallel
  minReadySeconds: 30 # in a rolling update, time to catch up before the next one stops
  selector:
    matchLabels: {app: eventcloud-peer}
  template:
    metadata:
      labels: {app: eventcloud-peer}
    spec:
      serviceAccountName: eventcloud-peer
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: eventcloud-peer}
      containers:
        - name: peer
          image: eventcloud
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: ACCOUNT, value: /var/run/secrets/kubernetes.io/serviceaccount}
          command:
            - sh
            - -c
            - |
              case "$POD" in *-0) set -- --create ;; esac
              exec eventcloud peer "$@" --data=/data/peer --keys=/keys --log-format=json \
                --tracker=eventcloud-tracker:7600 --listen=0.0.0.0:7601 \
                --advertise="$POD.eventcloud-peer.$NAMESPACE.svc:7601" \
                --min-peers=3 --max-peers=12 --provisioner=kubernetes \
                --provisioner-option api=https://kubernetes.default.svc \
                --provisioner-option namespace="$NAMESPACE" \
                --provisioner-option pod="$POD" \
                --provisioner-option uid="$POD_UID" \
                --provisioner-option token_file="$ACCOUNT/token" \
                --provisioner-option ca_file="$ACCOUNT/ca.crt"
          ports:
            - {name: peer, containerPort: 7601}
          # No liveness probe: a pod that has left listens on nothing while it waits to be deleted.
          readinessProbe:
            tcpSocket: {port: peer}
            periodSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: keys
          secret: {secretName: eventcloud-keys, defaultMode: 0440}
        - {name: scratch, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
