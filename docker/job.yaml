# A Kubernetes job. A pod that is evicted or killed is replaced, and resumes from the volume.
apiVersion: batch/v1
kind: Job
metadata:
  name: prefrl-pong
spec:
  backoffLimit: 20
  podFailurePolicy:
    rules:
      - action: FailJob  # A mistake in the settings will not go away. A held lock or a failed download exits 75.
        onExitCodes: {operator: In, values: [2]}
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: train
          image: prefrl:cuda  # as pushed to your registry
          args: [train, env=pong, device=cuda, run_dir=pong]
          resources:
            limits: {cpu: "8", memory: 8Gi, nvidia.com/gpu: 1}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          volumeMounts:
            - {name: runs, mountPath: /out}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: runs
          persistentVolumeClaim: {claimName: prefrl-runs}
        - name: scratch
          emptyDir: {}
