# A pod that starts its work only on a fit node. The first image needs busbw and busbw-gate, which the .deb has.
apiVersion: v1
kind: Pod
metadata:
  name: gated-job
spec:
  restartPolicy: Never
  initContainers:
    - name: busbw-gate
      image: YOUR-IMAGE-WITH-BUSBW
      # Only status 1 means unfit. The line becomes the pod's termination message.
      command: [sh, -c, '/usr/lib/busbw/busbw-gate >/dev/termination-log; [ $? -ne 1 ]']
      env:
        - {name: BUSBW_EXPECT, value: hgx-h100}
      # As many as the job asks for, so that it checks the job's own GPUs.
      resources:
        limits: {nvidia.com/gpu: 8}
  containers:
    - name: job
      image: YOUR-IMAGE
      resources:
        limits: {nvidia.com/gpu: 8}
