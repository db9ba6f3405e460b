# Queues every framework that Sluice knows, and kinds of your own. Their CRDs may be installed later.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
integrations:
  frameworks:
    - batch/job
    - pod
    - deployment
    - statefulset
    - jobset.x-k8s.io/jobset
    - kubeflow.org/jaxjob
    - kubeflow.org/mpijob
    - kubeflow.org/paddlejob
    - kubeflow.org/pytorchjob
    - kubeflow.org/tfjob
    - kubeflow.org/xgboostjob
    - trainer.kubeflow.org/trainjob
    - ray.io/raycluster
    - ray.io/rayjob
    - ray.io/rayservice
    - leaderworkerset.x-k8s.io/leaderworkerset
    - sparkoperator.k8s.io/sparkapplication
    - workload.codeflare.dev/appwrapper
  externalFrameworks: [Render.v1.example.com] # its own controller makes its Workloads
sluice:
  customFrameworks:
    - apiVersion: example.com/v1
      kind: Simulation
      plural: simulations
      suspend: spec.control.paused
      podSets:
        - {name: solver, template: spec.template, count: spec.solvers}
      succeeded: [{path: status.phase, values: [Done]}]
      failed: [{condition: Failed}]
      active: [{path: status.running}]
