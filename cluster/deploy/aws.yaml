# For Ray's cluster launcher:  ray up cluster/deploy/aws.yaml
# Fill in the names in capitals. The nodes have no public address, so run it from within the VPC.
# aws-policies.yaml has the rights of the two instance profiles.
cluster_name: kallos
max_workers: 12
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
    - --env KALLOS_GPUS=4
    - --ulimit nofile=65536:65536

# On each node, before the image is pulled. This is the login for ECR.
initialization_commands:
  - aws ecr get-login-password --region us-west-2 | docker login --username AWS --password-stdin YOUR-REGISTRY

# The token stays on your machine and the nodes. `ray get-auth-token --generate` makes it.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0, GPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      # Profiles give access, so that no AWS key is stored anywhere. The head also starts nodes.
      IamInstanceProfile: {Name: YOUR-HEAD-PROFILE}
      <<: &shared
        # With Docker, the AWS command line and an NVIDIA driver of release 580 or later.
        ImageId: YOUR-DEEP-LEARNING-AMI
        SubnetIds: [YOUR-PRIVATE-SUBNET]
        # Without a group of your own, the launcher makes one with SSH open to the world.
        SecurityGroupIds: [YOUR-SECURITY-GROUP]
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 200, Encrypted: true}
  # For work that needs no GPU, such as ingesting.
  cpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8}
    node_config:
      InstanceType: m6i.2xlarge
      IamInstanceProfile: {Name: YOUR-WORKER-PROFILE}
      <<: *shared
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      IamInstanceProfile: {Name: YOUR-WORKER-PROFILE}
      <<: *shared

setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port 6379 --num-cpus 0 --num-gpus 0 --autoscaling-config ~/ray_bootstrap_config.yaml --dashboard-host 127.0.0.1
worker_start_ray_commands:
  - ray stop
  - ray start --address $RAY_HEAD_IP:6379
