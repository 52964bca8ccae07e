# For Ray's cluster launcher:  ray up cluster/deploy/aws.yaml
# Fill in the names in capitals. The nodes have no public address, so run it from within the VPC.
cluster_name: kallos
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: YOUR-REGISTRY/kallos:0.1.0
  container_name: kallos
  run_options:
    - --env KALLOS_STORAGE=s3://YOUR-BUCKET/kallos
    - --env MLFLOW_TRACKING_URI=http://YOUR-MLFLOW-HOST:5000
    - --env AWS_DEFAULT_REGION=us-west-2
    - --env RAY_AUTH_MODE=token

# The token stays on your machine and the nodes. `ray get-auth-token --generate` makes it.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 2}
    node_config:
      InstanceType: m6i.2xlarge
      <<: &shared
        ImageId: YOUR-DEEP-LEARNING-AMI
        SubnetIds: [YOUR-PRIVATE-SUBNET]
        # Without a group of your own, the launcher makes one with SSH open to the world.
        SecurityGroupIds: [YOUR-SECURITY-GROUP]
        # It gives access to the bucket, so that no AWS key is stored anywhere.
        IamInstanceProfile: {Name: YOUR-INSTANCE-PROFILE}
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      <<: *shared

setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port 6379 --autoscaling-config ~/ray_bootstrap_config.yaml --dashboard-host 127.0.0.1
worker_start_ray_commands:
  - ray stop
  - ray start --address $RAY_HEAD_IP:6379
