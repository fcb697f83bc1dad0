apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [tracker.yaml, peers.yaml, scaling.yaml, gateway.yaml]
images:
  - name: eventcloud
    newName: eventcloud # where you pushed it
    newTag: 0.1.0
# Make the folder with `eventcloud keys peer`. The CA's own key stays out of the cluster.
secretGenerator:
  - name: eventcloud-keys
    files: [keys/ca.pem, keys/peer.pem, keys/peer.key]
