# The champions, on GPU replicas that scale with the load. The service is ClusterIP: put your own
# ingress, with TLS, in front of port 8000.
# It needs the `kallos` ConfigMap, Secret and ServiceAccount of docs/cluster.md, and your image.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: kallos
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0
      port: 8000
    applications:
      - name: kallos
        import_path: serving.application:build
        args:
          models: [photos, paintings]
          min_replicas: 1
          max_replicas: 8
          batch_size: 16
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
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
              envFrom: &settings
                - configMapRef: {name: kallos}
                - secretRef: {name: kallos}
              env: &gpus
                # How many GPUs the models' first replicas share. Load adds more.
                - {name: KALLOS_GPUS, value: "1"}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: metrics, containerPort: 8080}
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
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
                envFrom: *settings
                env: *gpus
                resources:
                  requests: {cpu: "3", memory: 12Gi}
                  limits: {cpu: "3", memory: 12Gi, nvidia.com/gpu: "1"}
