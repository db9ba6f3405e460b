# Applied over queues.yaml, this evicts all that the LocalQueue runs. Set stopPolicy to None to resume.
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: experiments
spec:
  clusterQueue: research
  stopPolicy: HoldAndDrain
