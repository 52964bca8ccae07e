# One job on a cluster that lives as long as it does. GPU workers come as they are needed.
# It needs the `kallos` ConfigMap and ServiceAccount of docs/cluster.md, and your image.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: kallos-train
spec:
  entrypoint: >-
    python -m pipelines train mmmb --data s3://YOUR-BUCKET/ava --name photos --run first
  # A new cluster resumes the named run from its checkpoint.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    headGroupSpec:
      serviceType: ClusterIP
      # The image shows a pod every card of its node, so a head on a GPU node would offer them.
      rayStartParams:
        num-cpus: "0"
        num-gpus: "0"
      template:
        spec:
          serviceAccountName: kallos
          containers:
            - name: ray-head
              image: YOUR-REGISTRY/kallos:0.1.0
              envFrom:
                - configMapRef: {name: kallos}
              env:
                # How many GPUs the job asks for, and so how many workers train.
                - {name: KALLOS_GPUS, value: "4"}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: kallos
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray-worker
                image: YOUR-REGISTRY/kallos:0.1.0
                envFrom:
                  - configMapRef: {name: kallos}
                resources:
                  requests: {cpu: "7", memory: 28Gi}
                  limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
