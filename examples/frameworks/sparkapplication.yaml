apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: lq
spec:
  type: Scala
  mode: cluster
  image: spark:3.5.5
  sparkVersion: 3.5.5
  mainClass: org.apache.spark.examples.SparkPi
  mainApplicationFile: local:///opt/spark/examples/jars/spark-examples.jar
  driver: {cores: 1, coreRequest: 100m, memory: 512m, serviceAccount: spark}
  executor: {instances: 2, cores: 1, coreRequest: 100m, memory: 512m}
