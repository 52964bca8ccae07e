# The roles and instance profiles that aws.yaml names, for CloudFormation:
#   aws cloudformation deploy --template-file cluster/deploy/aws-policies.yaml --stack-name kallos \
#       --capabilities CAPABILITY_IAM --parameter-overrides Bucket=YOUR-BUCKET
Parameters:
  Bucket: {Type: String}
  # Kallos reads and writes only under this, so the data goes there too.
  Prefix: {Type: String, Default: kallos}

Resources:
  NodeRights:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: {"Fn::Sub": "arn:aws:s3:::${Bucket}/${Prefix}/*"}
          # Without it, S3 answers "forbidden" for a file that is only missing.
          - Effect: Allow
            Action: [s3:ListBucket]
            Resource: {"Fn::Sub": "arn:aws:s3:::${Bucket}"}
          - Effect: Allow
            Action: [ecr:GetAuthorizationToken, ecr:BatchGetImage, ecr:GetDownloadUrlForLayer]
            Resource: "*"

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Statement:
          - {Effect: Allow, Action: [sts:AssumeRole], Principal: {Service: ec2.amazonaws.com}}
      ManagedPolicyArns: [{Ref: NodeRights}]

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Statement:
          - {Effect: Allow, Action: [sts:AssumeRole], Principal: {Service: ec2.amazonaws.com}}
      ManagedPolicyArns: [{Ref: NodeRights}]
      Policies:
        - PolicyName: autoscaler
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["ec2:Describe*", ec2:RunInstances]
                Resource: "*"
              - Effect: Allow
                Action: [ec2:CreateTags]
                Resource: "*"
                Condition:
                  StringEquals: {ec2:CreateAction: RunInstances}
              - Effect: Allow
                Action: [ec2:CreateTags, ec2:TerminateInstances]
                Resource: "*"
                Condition:
                  StringEquals: {ec2:ResourceTag/ray-cluster-name: kallos}
              - Effect: Allow
                Action: [iam:PassRole]
                Resource: {"Fn::GetAtt": [WorkerRole, Arn]}

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {Roles: [{Ref: HeadRole}]}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {Roles: [{Ref: WorkerRole}]}

Outputs:
  HeadProfile: {Value: {Ref: HeadProfile}}
  WorkerProfile: {Value: {Ref: WorkerProfile}}
