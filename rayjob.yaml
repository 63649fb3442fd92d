# One `diwift run` on a cluster of its own, under KubeRay 1.6 or later: kubectl apply -f rayjob.yaml
# Set the image, which the Dockerfile builds, and the bucket. docs/runs.md has the rest.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: diwift
spec:
  # engine.cpus is the most that the cluster can grow to: maxReplicas times a worker's CPUs.
  entrypoint: >-
    diwift run s3://bucket/table.parquet --target label --out s3://bucket/runs/first
    --workers 8 --set engine.cpus=32
  backoffLimit: 1  # a second attempt resumes from the run folder
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # its CPUs are for Ray itself and for the driver, which trains the selector
      template:
        spec:
          serviceAccountName: diwift  # create it, with access to the bucket
          containers:
            - name: head
              image: &image registry.example.com/diwift-dist:latest
              resources:
                requests: &size {cpu: "4", memory: 16Gi}
                limits: *size
    workerGroupSpecs:
      - groupName: cpu
        replicas: 2
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: diwift
            containers:
              - name: worker
                image: *image
                resources:
                  requests: *size
                  limits: *size
