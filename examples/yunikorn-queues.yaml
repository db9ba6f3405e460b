# YuniKorn's queues, where Sluice looks for them. Needs sluice.applications.enabled: see docs/yunikorn.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-configs
  namespace: sluice-system
data:
  queues.yaml: |
    partitions:
      - name: default
        placementrules:
          - name: provided
          - name: tag
            value: namespace
            create: true
            parent: {name: fixed, value: teams}
        queues:
          - name: root
            submitacl: '*'
            queues:
              - name: spark
                resources:
                  guaranteed: {vcore: 2, memory: 4Gi}
                  max: {vcore: 3, memory: 8Gi}
              - name: teams
                parent: true
                limits:
                  - users: ['*']
                    maxapplications: 5
                childtemplate:
                  properties: {application.sort.policy: fair}
                  resources:
                    max: {vcore: 8, nvidia.com/gpu: 0}
