# Two nodes of eight GPUs as an indexed Job, with no operator to install: kubectl apply -f launchers/kubernetes.yaml
# Set the image (see docker/train.Dockerfile), the two volume claims and the training flags. To change the number of
# nodes, change completions, parallelism and --nnodes together.
apiVersion: v1
kind: Service
metadata:
  name: dgscale
spec:
  clusterIP: None # Gives each pod a name, such as dgscale-0.dgscale.
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: dgscale
---
apiVersion: batch/v1
kind: Job
metadata:
  name: dgscale
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 12
  podFailurePolicy:
    rules:
      - action: Ignore # An eviction is not the job's fault.
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
  template:
    spec:
      subdomain: dgscale
      restartPolicy: Never
      terminationGracePeriodSeconds: 60 # torchrun gives the ranks 30 s to save.
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: train
          image: dgscale-train:latest
          imagePullPolicy: IfNotPresent
          command: [torchrun]
          args:
            - --nnodes=2
            - --nproc_per_node=gpu
            - --rdzv-backend=c10d
            - --rdzv-endpoint=dgscale-0.dgscale:29400
            - --rdzv-id=dgscale
            - --local-addr=$(POD_IP)
            - --max-restarts=3
            - --module
            - dgscale.train
            - --data=/data/domainnet
            - --target=sketch
            - --preset=fsdcl-domainnet
            - --out=/runs/fsdcl-sketch
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            - name: TORCH_DISABLE_SHARE_RDZV_TCP_STORE # Without it, a pod that is replaced cannot rejoin.
              value: "1"
            - name: HF_HOME # The weights are downloaded once and outlive the pods.
              value: /runs/.huggingface
          resources:
            requests:
              cpu: "64"
              memory: 256Gi
            limits:
              nvidia.com/gpu: 8
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: data, mountPath: /data, readOnly: true }
            - { name: runs, mountPath: /runs }
            - { name: shm, mountPath: /dev/shm }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: dgscale-data, readOnly: true }
        - name: runs # Must be ReadWriteMany.
          persistentVolumeClaim: { claimName: dgscale-runs }
        - name: shm # Loader workers hand batches over through shared memory.
          emptyDir: { medium: Memory }
