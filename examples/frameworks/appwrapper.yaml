# A pod, a Service and a Job that are admitted together, and created only then.
apiVersion: workload.codeflare.dev/v1beta2
kind: AppWrapper
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: lq
spec:
  components:
    - template:
        apiVersion: v1
        kind: Pod
        metadata:
          name: coordinator
          labels: {role: coordinator}
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: busybox:1.37
              command: [sleep, "60"]
              resources:
                requests: {cpu: 100m}
    - template:
        apiVersion: v1
        kind: Service
        metadata:
          name: coordinator
        spec:
          clusterIP: None
          selector: {role: coordinator}
    - template:
        apiVersion: batch/v1
        kind: Job
        metadata:
          name: workers
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: main
                  image: busybox:1.37
                  command: [sleep, "60"]
                  resources:
                    requests: {cpu: 100m}
