# All that a peer may do in the cluster: read and set the size of its own StatefulSet.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: eventcloud-peer
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: eventcloud-scale
rules:
  - apiGroups: [apps]
    resources: [statefulsets/scale]
    resourceNames: [eventcloud-peer]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: eventcloud-scale
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: eventcloud-scale}
subjects:
  - {kind: ServiceAccount, name: eventcloud-peer}
