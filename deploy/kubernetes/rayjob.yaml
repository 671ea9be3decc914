# A campaign as a KubeRay job: the head runs the campaign and its calculations, GPU workers screen.
# Replace the two images with the one that you built from deploy/Dockerfile.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: hullscan-campaigns
spec:
  accessModes: [ReadWriteOnce]  # only the head needs the campaign's folder
  resources:
    requests: { storage: 100Gi }
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: hullscan
spec:
  entrypoint: hullscan run /input/campaign.yaml --dir /campaigns/campaign
  backoffLimit: 3  # each try continues where the last one stopped
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token  # KubeRay keeps it in a secret
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          securityContext: { fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch }
          containers:
            - name: head
              image: hullscan:latest
              env:
                - name: PASSWORD
                  valueFrom:
                    secretKeyRef: { name: hullscan-mongodb, key: password }
                # Not in runtimeEnvYAML, which the dashboard shows.
                - name: HULLSCAN_MONGODB_URI
                  value: mongodb://hullscan:$(PASSWORD)@hullscan-mongodb/hullscan
              resources:
                limits: { cpu: "16", memory: 32Gi }
              volumeMounts:
                - { name: input, mountPath: /input }
                - { name: campaigns, mountPath: /campaigns }
          volumes:
            - name: input
              configMap: { name: hullscan-campaign }
            - name: campaigns
              persistentVolumeClaim: { claimName: hullscan-campaigns }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: hullscan:latest
                resources:
                  limits: { cpu: "4", memory: 16Gi, nvidia.com/gpu: "1" }
