# Sixteen pods on one store in S3. The ConfigMap holds latentmill.yaml, and the Secret the AWS settings.
# Each pod downloads the weights, unless a volume at /weights has them. An export's `to` needs a volume too.
apiVersion: batch/v1
kind: Job
metadata:
  name: latentmill
spec:
  parallelism: 16  # with no `completions`, the job is done when its pods have found nothing left to do
  backoffLimit: 16
  podFailurePolicy:
    rules:
      - action: Ignore  # a pre-emption is no failure
        onPodConditions: [{type: DisruptionTarget}]
      - action: FailJob  # a wrong configuration does not mend itself
        onExitCodes: {operator: In, values: [2]}
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: work
          image: your-registry/latentmill  # docker build --build-arg DEVICE=cuda
          command: [latentmill, work, --config, /config/latentmill.yaml]
          envFrom: [{secretRef: {name: latentmill-aws}}]
          resources:
            limits: {cpu: 12, memory: 64Gi, nvidia.com/gpu: 1}
          volumeMounts: [{name: config, mountPath: /config}]
      volumes: [{name: config, configMap: {name: latentmill}}]
