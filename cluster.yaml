# An autoscaling Ray cluster on AWS. Create the roles of cluster-iam.yaml once, then run `ray up cluster.yaml` from
# this folder. docs/runs.md has the commands.
cluster_name: diwift
max_workers: 10
idle_timeout_minutes: 5

# `ray up` creates ~/.ray/auth_token on your machine and sends it to every node.
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

# The image pins Ray and Python, and constraints.txt pins the rest.
docker:
  image: rayproject/ray:2.61.0-py311-cpu
  container_name: diwift
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    # Half of its eight CPUs stay free for Ray itself and for the driver, which trains the selector.
    resources: {CPU: 4}
    node_config:
      InstanceType: m6i.2xlarge
      # Amazon's current image with Docker and an NVIDIA driver. The driver of Ray's default is too old for torch.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      IamInstanceProfile: {Name: diwift-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 256}
  cpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: *image
      IamInstanceProfile: {Name: diwift-worker}
      BlockDeviceMappings: *disk
  gpu:
    min_workers: 0
    max_workers: 0  # raise this to allow GPU nodes; docs/runs.md says what else a GPU run needs
    resources: {CPU: 4, GPU: 1}
    docker:
      worker_image: rayproject/ray:2.61.0-py311-gpu
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      IamInstanceProfile: {Name: diwift-worker}
      BlockDeviceMappings: *disk
    worker_setup_commands:  # in place of those below
      - pip install uv
      - cd ~/diwift-dist && uv pip install --system --torch-backend cu130 --constraint constraints.txt ".[s3]"

file_mounts:
  ~/diwift-dist: .
rsync_exclude: ["**/.git", "**/.venv"]
rsync_filter: [.gitignore]

# Each list replaces one of Ray's defaults, which install a nightly build and serve the dashboard to everyone.
setup_commands:
  - pip install uv  # it can choose torch's build for CPUs, which is several GB smaller
  - cd ~/diwift-dist && uv pip install --system --torch-backend cpu --constraint constraints.txt ".[s3]"
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
