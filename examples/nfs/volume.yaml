apiVersion: v1
kind: PersistentVolume
metadata:
  name: corpus
spec:
  nfs:
    server: nfs.example.com
    path: /exports/corpus
  mountOptions: [nfsvers=4.1, hard, nconnect=8]
  accessModes: [ReadOnlyMany]
  capacity: {storage: 1Ti}  # required, but NFS does not enforce it
  persistentVolumeReclaimPolicy: Retain
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: corpus
spec:
  volumeName: corpus
  storageClassName: ""  # or the claim would get the default class, and not match the volume
  accessModes: [ReadOnlyMany]
  resources: {requests: {storage: 1Ti}}
